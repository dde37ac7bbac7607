// Intel's IOMMU in its legacy mode. Sections are those of the VT-d specification, revision 4.1.
#include "hv/iommu/driver.hpp"
#include "hv/x86/instructions.hpp"

#include <algorithm>

namespace uw::iommu {
namespace {

// Section 11.4.
constexpr Register<u64> capabilities{0x08};
constexpr u64 needs_buffer_flush = bit(4);
constexpr u64 has_protected_regions = bit(5) | bit(6);
constexpr u64 walks_three_levels = bit(9);
constexpr u64 walks_four_levels = bit(10);
constexpr BitField first_fault_record{24, 10}; // In units of a record's size.
constexpr u64 has_large_pages = bit(34);
constexpr u64 has_huge_pages = bit(35);
constexpr BitField last_fault_record{40, 8};

constexpr Register<u64> extended_capabilities{0x10};
constexpr u64 has_queue = bit(1);

constexpr Register<u32> command{0x18};
constexpr Register<u32> status{0x1c};
constexpr u32 remap_interrupts = bit(25);
constexpr u32 use_queue = bit(26);
constexpr u32 flush_buffer = bit(27);
constexpr u32 load_root = bit(30);
constexpr u32 translate = bit(31);
constexpr u32 lasting_commands = remap_interrupts | use_queue | translate;

constexpr Register<u64> root_table{0x20};
constexpr Register<u32> fault_status{0x34};
constexpr u32 fault_overflow = bit(0);
constexpr u32 fault_pending = bit(1);
constexpr Register<u32> fault_control{0x38};
constexpr u32 mask_interrupt = bit(31);
constexpr Register<u32> protected_regions{0x64};
constexpr Register<u32> queue_tail{0x88};
constexpr Register<u64> queue_address{0x90};

// The parts of a fault record, by their offsets.
constexpr u64 record_requester = 8;
constexpr u64 record_flags = 12;
constexpr u32 record_is_full = bit(31);

// Section 6.5.2.
constexpr u64 globally = bit(4);
constexpr Message forget_contexts{1 | globally, 0};
constexpr Message forget_translations{2 | globally, 0};
constexpr u64 write_one_when_done = 5 | bit(5) | bit(32);

// Sections 9.1, 9.3 and 9.8. A device cannot pass an address off as translated already.
constexpr u64 present = bit(0);
constexpr BitField domain_id{8, 16};
constexpr x86::Level levels_at_width_zero = 2;
constexpr EntryFormat entry_format{
    .allowed = bit(0) | bit(1), .large = bit(7), .level{}, .hole = 0};

constexpr BitField bus_of_requester{8, 8};
constexpr BitField function_of_requester{0, 8};
using Directory = std::array<Message, page_size / sizeof(Message)>; // Of buses, or of functions.

Message context_for(const x86::Table& top, u64 id, x86::Level levels) {
    const u64 table = levels == Domain::top_level ? address_of(&top) : top.entries[0];
    return {(table & x86::entry::frame) | present,
            domain_id.place(id) | (levels - levels_at_width_zero)};
}

Range fault_records(const Unit& unit) {
    const u64 able = capabilities.read(unit);
    return {first_fault_record.get(able) * sizeof(Message),
            (last_fault_record.get(able) + 1) * sizeof(Message)};
}

bool carry_out(const Unit& unit, u32 order, Ticks deadline) {
    command.write(unit, (status.read(unit) & lasting_commands) | order);
    const u32 when_done = order & ~flush_buffer; // That one's bit is set while it is under way.
    return wait_until(deadline, [&] { return (status.read(unit) & order) == when_done; });
}

class Vtd final : public Driver {
public:
    const EntryFormat& format() const override { return entry_format; }

    Abilities examine(const Unit& unit) const override {
        const u64 able = capabilities.read(unit);
        if (able == ~u64{0}) { // The firmware lists a unit that it has switched off.
            return {false, false, Domain::top_level, 1, page_size};
        }
        return {
            .is_in_use = (status.read(unit) & lasting_commands) != 0,
            .is_usable = (able & (walks_three_levels | walks_four_levels)) != 0 &&
                         (extended_capabilities.read(unit) & has_queue) != 0,
            .levels = (able & walks_four_levels) != 0 ? 4U : 3U,
            .largest_page = (able & has_large_pages) == 0  ? 1U
                            : (able & has_huge_pages) == 0 ? 2U
                                                           : 3U,
            .register_size = pages_for(fault_records(unit).end()) * page_size,
        };
    }

    u64 directory_pages(size_t exceptions) const override { return 2 + exceptions; }

    // All buses share one page of contexts, but for those that have an exception.
    u64 make_directory(PagePool& pool, const Assignment& given) const override {
        auto* buses = pool.make<Directory>();
        auto* shared = pool.make<Directory>();
        if (buses == nullptr || shared == nullptr) {
            return 0;
        }
        shared->fill(context_for(given.common, Assignment::common_id, given.levels));
        buses->fill({address_of(shared) | present, 0});
        for (const auto [requester, tables, id] : given.exceptions) {
            u64& bus = (*buses)[bus_of_requester.get(requester)].low;
            auto* own = pointer_to<Directory>(bus & x86::entry::frame);
            own = own == shared ? pool.make<Directory>(*shared) : own;
            if (own == nullptr) {
                return 0;
            }
            bus = address_of(own) | present;
            (*own)[function_of_requester.get(requester)] = context_for(*tables, id, given.levels);
        }
        return address_of(buses);
    }

    bool start(const Unit& unit, u64 directory, Rings& rings, Ticks deadline) const override {
        const std::array orders{forget_contexts, forget_translations,
                                Message{write_one_when_done, address_of(&rings.done)}};
        std::ranges::copy(orders, rings.commands.begin());
        x86::write_back_caches(); // Not every unit looks into them.

        const u64 able = capabilities.read(unit);
        fault_control.write(unit, mask_interrupt);
        queue_tail.write(unit, 0);
        queue_address.write(unit, address_of(&rings.commands));
        root_table.write(unit, directory);
        if (((able & needs_buffer_flush) != 0 && !carry_out(unit, flush_buffer, deadline)) ||
            !carry_out(unit, use_queue, deadline) || !carry_out(unit, load_root, deadline)) {
            return false;
        }
        queue_tail.write(unit, sizeof orders);
        if (!wait_until(deadline, [&] { return rings.done != 0; }) ||
            !carry_out(unit, translate, deadline)) {
            return false;
        }
        if ((able & has_protected_regions) != 0) {
            protected_regions.write(unit, 0); // The firmware's own guard may cover the guest's RAM.
        }
        return true;
    }

    Faults take_faults(const Unit& unit, const Rings&) const override {
        Faults faults;
        if ((fault_status.read(unit) & (fault_pending | fault_overflow)) == 0) {
            return faults;
        }
        const Range records = fault_records(unit);
        for (u64 record = records.start; record < records.end(); record += sizeof(Message)) {
            const Register<u32> flags{record + record_flags};
            if ((flags.read(unit) & record_is_full) != 0) {
                faults.push_back(
                    {static_cast<u16>(Register<u32>{record + record_requester}.read(unit)),
                     Physical{Register<u64>{record}.read(unit)}.page().value});
                flags.write(unit, record_is_full);
            }
        }
        fault_status.write(unit, fault_overflow);
        return faults;
    }
};

constexpr Vtd driver;

} // namespace

const Driver& vtd() {
    return driver;
}

} // namespace uw::iommu
