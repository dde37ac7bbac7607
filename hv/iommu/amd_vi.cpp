// AMD's IOMMU. Sections are those of the AMD I/O Virtualization Technology specification, 3.08.
#include "hv/iommu/driver.hpp"

#include <algorithm>

namespace uw::iommu {
namespace {

// Section 3.4.
constexpr Register<u64> device_table{0x00};
constexpr Register<u64> command_ring{0x08};
constexpr Register<u64> event_ring{0x10};
constexpr u64 ring_length = BitField{56, 4}.place(Rings::log_of_length);

constexpr Register<u64> control{0x18};
constexpr u64 translate = bit(0);
constexpr u64 log_events = bit(2);
constexpr u64 coherent = bit(10);
constexpr u64 take_commands = bit(12);

constexpr Register<u64> exclusion_base{0x20};
constexpr Register<u64> features{0x30};
constexpr u64 can_forget_all = bit(6);

constexpr Register<u32> command_head{0x2000};
constexpr Register<u32> command_tail{0x2008};
constexpr Register<u32> event_head{0x2010};
constexpr Register<u32> event_tail{0x2018};
constexpr Register<u32> status{0x2020};
constexpr u32 event_overflow = bit(0);

// For each of the IVRS's first flags, the control that it asks for. They set the link's rules.
constexpr std::array link_controls{bit(1), bit(8), bit(9), bit(11)};

// Sections 2.4 and 2.5.
constexpr BitField message_code{60, 4};
constexpr Message forget_all{message_code.place(8), 0};
constexpr u64 store_when_done = message_code.place(1) | bit(0);
constexpr u64 page_fault = 2;

// Section 2.2.3. A hole names a next level so as not to be all zeros, which not every unit reports.
constexpr BitField next_level{9, 3};
constexpr EntryFormat entry_format{.allowed = bit(0) | bit(61) | bit(62),
                                   .large = 0,
                                   .level = next_level,
                                   .hole = next_level.place(1)};

// Section 2.2.2.1. It starts as a link does. Interrupts pass as they are, and a device cannot pass
// an address off as translated already.
struct DeviceEntry {
    static constexpr u64 translation_is_valid = bit(1);
    static constexpr u64 pass_system_messages = bit(40);

    u64 tables;
    u64 domain;
    std::array<u64, 2> interrupts;

    static DeviceEntry to(const x86::Table& top, u64 id) {
        return {entry_format.link(top, Domain::top_level) | translation_is_valid,
                id | pass_system_messages,
                {}};
    }
};

// The guest numbers the buses, so any requester may appear.
using DeviceTable = std::array<DeviceEntry, bit(16)>;
constexpr u64 device_table_pages = pages_for(sizeof(DeviceTable));

class AmdVi final : public Driver {
public:
    const EntryFormat& format() const override { return entry_format; }

    Abilities examine(const Unit& unit) const override {
        const u64 able = features.read(unit);
        const bool answers = able != ~u64{0};
        return {.is_in_use = answers && (control.read(unit) & translate) != 0,
                .is_usable = answers && (able & can_forget_all) != 0,
                .levels = Domain::top_level,
                .largest_page = 3,
                .register_size = unit.registers.size};
    }

    u64 directory_pages(size_t) const override { return device_table_pages; }

    u64 make_directory(PagePool& pool, const Assignment& given) const override {
        auto* devices = pool.make<DeviceTable>();
        if (devices != nullptr) {
            devices->fill(DeviceEntry::to(given.common, Assignment::common_id));
            for (const auto [requester, tables, id] : given.exceptions) {
                (*devices)[requester] = DeviceEntry::to(*tables, id);
            }
        }
        return address_of(devices);
    }

    bool start(const Unit& unit, u64 directory, Rings& rings, Ticks deadline) const override {
        u64 controls = coherent;
        for (size_t flag = 0; flag < link_controls.size(); ++flag) {
            controls |= (unit.flags & bit(flag)) != 0 ? link_controls[flag] : 0;
        }
        control.write(unit, controls);
        exclusion_base.write(unit, 0); // That range would bypass the tables.
        device_table.write(unit, directory | (device_table_pages - 1));
        command_ring.write(unit, address_of(&rings.commands) | ring_length);
        event_ring.write(unit, address_of(&rings.events) | ring_length);
        for (const Register<u32> pointer : {command_head, command_tail, event_head, event_tail}) {
            pointer.write(unit, 0);
        }
        control.write(unit, controls | take_commands | log_events | translate);

        const std::array orders{forget_all, Message{store_when_done | address_of(&rings.done), 1}};
        std::ranges::copy(orders, rings.commands.begin());
        command_tail.write(unit, sizeof orders);
        return wait_until(deadline, [&] { return rings.done != 0; });
    }

    Faults take_faults(const Unit& unit, const Rings& rings) const override {
        const auto index_in = [&](Register<u32> pointer) {
            return pointer.read(unit) / sizeof(Message) % rings.events.size();
        };
        Faults faults;
        const size_t tail = index_in(event_tail);
        std::atomic_signal_fence(std::memory_order_seq_cst); // The events are there by now.
        for (size_t at = index_in(event_head); at != tail; at = (at + 1) % rings.events.size()) {
            const Message event = rings.events[at];
            if (message_code.get(event.low) == page_fault) {
                faults.push_back({static_cast<u16>(event.low), Physical{event.high}.page().value});
            }
        }
        event_head.write(unit, tail * sizeof(Message));

        if ((status.read(unit) & event_overflow) !=
            0) { // That stops the log until it is restarted.
            const u64 controls = control.read(unit);
            control.write(unit, controls & ~log_events);
            status.write(unit, event_overflow);
            control.write(unit, controls);
        }
        return faults;
    }
};

constexpr AmdVi driver;

} // namespace

const Driver& amd_vi() {
    return driver;
}

} // namespace uw::iommu
