#include "hv/disk/controllers.hpp"

#include "hv/disk/ahci/ahci.hpp"
#include "hv/disk/nvme/nvme.hpp"

namespace uw::disk {
namespace {

using ahci::Ahci, ahci::Port;
using nvme::Nvme;

static_assert(Nvme::max_vectors <= Messages::max_vectors);

// The class, the subclass and the programming interface.
constexpr BitField class_code{8, 24};
constexpr u32 ahci_class = 0x01'06'01;
constexpr u32 nvme_class = 0x01'08'02;
constexpr unsigned ahci_bar = 5;
constexpr unsigned nvme_bar = 0;

// For its window, and to trap its registers.
constexpr u64 tables_for_one = 8;

struct Found {
    u32 address;
    bool is_nvme;
};

struct Census {
    StaticVector<Found, Controllers::max_attached> found;
    bool has_more = false;
    u64 nvme = 0;
    u64 ports = 0; // At most.

    u64 dma_pages() const {
        return Ide::dma_pages_needed() + (found.empty() ? 0 : Transfers::dma_pages) +
               nvme * Nvme::dma_pages + ports * Port::dma_pages;
    }
};

Census take_census() {
    Census census;
    pci::for_each_function([&](pci::Function& function) {
        const u32 kind = class_code.get(function.read(pci::class_register));
        if (kind != ahci_class && kind != nvme_class) {
            return;
        }
        if (!census.found.push_back({function.address(), kind == nvme_class})) {
            census.has_more = true;
        } else if (kind == nvme_class) {
            ++census.nvme;
        } else {
            census.ports = Disks::max_devices;
        }
    });
    return census;
}

// Gives mediators to a controller's ports.
struct Cabling {
    Attachment* attachment;
    Ahci* controller;

    u32 empty_ports() const {
        return Ahci::ports_of(*attachment, attachment->size()) & ~controller->shown();
    }

    // As many as have numbers. False if memory ran out.
    bool add(u32 ports, const Surroundings& around, PagePool& pool, DmaArea& area) const {
        for (; ports != 0 && around.disks.devices_left() != 0; ports &= ports - 1) {
            const u32 number = std::countr_zero(ports);
            auto* port =
                pool.make<Port>(around, *attachment, area, UwDisk{attachment->function(), number});
            if (port == nullptr) {
                return false;
            }
            controller->add(number, *port);
        }
        return true;
    }
};

} // namespace

u64 Controllers::pages_needed() {
    const Census census = take_census();
    const u64 each = pages_for(sizeof(Attachment)) + pages_for(sizeof(Ahci)) + tables_for_one;
    return Ide::pages_needed() + census.dma_pages() +
           (census.found.empty() ? 0 : pages_for(sizeof(Transfers))) + census.found.size() * each +
           census.nvme * pages_for(sizeof(Nvme)) + census.ports * pages_for(sizeof(Port));
}

// The loader puts the hypervisor below 4 GiB, where every controller can reach it.
bool Controllers::prepare(const Machine& machine) {
    const u64 pages = take_census().dma_pages();
    if (pages == 0 || machine.memory.map().reserved.end() > bit(32)) {
        return true;
    }
    area_ = DmaArea{machine.pool.take_pages(pages)};
    return area_.range().size != 0 &&
           ide.prepare(machine.pool, area_.take(Ide::dma_pages_needed()), machine.memory,
                       machine.reporter, machine.clock) &&
           attach_all(machine);
}

// Disks that are there get their numbers before AHCI's empty ports do.
bool Controllers::attach_all(const Machine& machine) {
    const Census census = take_census();
    if (census.found.empty()) {
        return true;
    }
    if (census.has_more) {
        disks_.note_unmediated();
    }
    PagePool& pool = machine.pool;
    auto* transfers = pool.make<Transfers>(disks_, area_);
    if (transfers == nullptr) {
        return false;
    }
    const Surroundings around{disks_,         machine.reporter, machine.clock,
                              machine.memory, *transfers,       machine.this_cpu};
    StaticVector<Cabling, max_attached> cablings;
    for (u64 window = HostSpace::disk_windows.start; const auto [address, is_nvme] : census.found) {
        pci::PortFunction function(address);
        auto* attachment = pool.make<Attachment>(
            disks_,
            Aperture::Machine{machine.space, machine.mmio, machine.memory.map(), machine.this_cpu},
            std::exchange(window, window + Attachment::window_size), function,
            is_nvme ? nvme_bar : ahci_bar);
        if (attachment == nullptr) {
            return false;
        }
        Controller* controller = nullptr;
        if (const bool is_open = attachment->open(function); is_open && is_nvme) {
            auto* nvme = pool.make<Nvme>(around, *attachment, area_);
            if (nvme == nullptr) {
                return false;
            }
            controller = nvme->take_over(address, attachment->size()) ? nvme : nullptr;
        } else if (is_open) {
            const Cabling cabling{attachment, pool.make<Ahci>(*attachment)};
            if (cabling.controller == nullptr) {
                return false;
            }
            const u32 drives = Ahci::with_drives(*attachment, cabling.empty_ports());
            if (static_cast<size_t>(std::popcount(drives)) <= disks_.devices_left()) {
                if (!cabling.add(drives, around, pool, area_)) {
                    return false;
                }
                cablings.push_back(cabling);
                continue;
            }
        }
        adopt(*attachment, controller);
    }
    return std::ranges::all_of(cablings, [&](const Cabling& cabling) {
        const bool has_memory = cabling.add(cabling.empty_ports(), around, pool, area_);
        adopt(*cabling.attachment, cabling.controller->shown() != 0 ? cabling.controller : nullptr);
        return has_memory;
    });
}

void Controllers::adopt(Attachment& attachment, Controller* controller) {
    if (pci::PortFunction function(attachment.function()); controller != nullptr) {
        attachment.connect(function, *controller);
        attached_.push_back(&attachment);
    } else {
        attachment.release();
        disks_.note_unmediated();
    }
}

bool Controllers::configure_by(pci::Function& function, pci::Change change,
                               ConfigurationWriter& writer) {
    for (Attachment* attachment : attached_) {
        if (attachment->function() == function.address()) {
            const Locked locked(disks_.lock);
            return attachment->configure(function, change, writer);
        }
    }
    return ide.configure(function, change, [&] { return writer.write(change); });
}

template <class Visit>
void Controllers::for_each_function(Visit visit) {
    const pci::BorrowedPorts ports;
    for (Attachment* attachment : attached_) {
        pci::PortFunction function(attachment->function());
        visit(*attachment, function);
    }
}

void Controllers::save(size_t moment) {
    for_each_function(
        [&](Attachment& each, pci::Function& function) { each.save(function, moment); });
}

void Controllers::restore(size_t moment) {
    for_each_function(
        [&](Attachment& each, pci::Function& function) { each.restore(function, moment); });
}

} // namespace uw::disk
