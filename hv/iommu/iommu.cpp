#include "hv/iommu/iommu.hpp"

namespace uw::iommu {
namespace {

constexpr size_t max_ranges = MemoryMap::max_guest_banks + Description::max_firmware_ranges + 1;
constexpr u64 tables_to_reach_registers = 12; // For two sets of page tables, at both ends.
constexpr u32 iommu_class = 0x0806;

const Driver& driver_for(const Description& description) {
    return description.vendor == Vendor::intel ? vtd() : amd_vi();
}

// All units share the tables.
x86::Level largest_page(const Description& description) {
    x86::Level largest = Domain::top_level - 1;
    for (const Unit& unit : description.units) {
        const Abilities able = driver_for(description).examine(unit);
        largest = able.is_usable ? std::min(largest, able.largest_page) : largest;
    }
    return largest;
}

// Such units can share a directory, which on AMD is large.
bool are_alike(const Driver& driver, const Unit& one, const Unit& other) {
    return (one.segment == 0) == (other.segment == 0) &&
           driver.examine(one).levels == driver.examine(other).levels;
}

constexpr size_t most_exceptions = PciGuard::max_pinned + 1;

u64 end_of_dma(const Description& description, u64 end_of_ram) {
    for (const Range range : description.firmware_ranges) {
        end_of_ram = std::max(end_of_ram, range.end());
    }
    return end_of_ram;
}

} // namespace

// Its driver would go on programming the unit, and would wait for ever on one that was gone.
Refusal Iommu::check(const UwBootInfo& boot) {
    const auto description = Description::read(boot.acpi_root);
    const auto is_in_use = [&](const Unit& unit) {
        return driver_for(description).examine(unit).is_in_use;
    };
    return std::ranges::any_of(description.units, is_in_use)
               ? "the firmware is using the IOMMU: turn off pre-boot DMA protection in its setup"
               : nullptr;
}

u64 Iommu::pages_needed(const UwBootInfo& boot) {
    const auto description = Description::read(boot.acpi_root);
    if (description.vendor == Vendor::none) {
        return 0;
    }
    const Driver& driver = driver_for(description);
    const UwRange& last = boot.ram[boot.ram_ranges - 1];
    const size_t ranges = boot.ram_ranges + description.firmware_ranges.size() + 2;
    const u64 end = end_of_dma(description, last.start + last.size);
    u64 pages = 2 * Domain::pages_needed(largest_page(description), ranges, end);
    if (boot.network.registers.size != 0) {
        pages += Domain::pages_needed(largest_page(description), 1, end);
    }
    for (const Unit& unit : description.units) {
        const auto is_like = [&](const Unit& other) { return are_alike(driver, unit, other); };
        pages += pages_for(sizeof(Rings)) + tables_to_reach_registers;
        if (std::none_of(description.units.begin(), &unit, is_like)) {
            pages += driver.directory_pages(most_exceptions);
        }
    }
    return pages;
}

Iommu::Iommu(const UwBootInfo& boot, const MemoryMap& map, PciGuard& pci, Reporter& reporter)
    : description_(Description::read(boot.acpi_root)), map_(map), pci_(pci), reporter_(reporter) {}

bool Iommu::prepare(PagePool& pool, HostSpace& host_space, Mmio& mmio, Range dma_area,
                    Confined card) {
    if (description_.vendor == Vendor::none) {
        return true;
    }
    const Driver& driver = driver_for(description_);
    StaticVector<Range, max_ranges> ranges;
    for (const Range bank : map_.guest_banks()) {
        ranges.push_back(bank);
    }
    for (const Range range : description_.firmware_ranges) {
        if (!map_.is_ours(range)) {
            ranges.push_back(range);
        }
    }
    const auto build = [&] {
        return Domain(driver.format(), largest_page(description_), {ranges.begin(), ranges.end()})
            .build(pool);
    };
    const x86::Table* common = build();
    ranges.push_back(dma_area);
    const x86::Table* mediated = build();
    if (common == nullptr || mediated == nullptr) {
        return false;
    }

    StaticVector<Assignment::Exception, most_exceptions> exceptions;
    const auto except = [&](u32 address, const x86::Table* tables, u64 id) {
        exceptions.push_back({static_cast<u16>(pci::requester.get(address)), tables, id});
        return tables != nullptr;
    };
    for (const u32 address : pci_.pinned()) {
        except(address, mediated, Assignment::mediated_id);
    }
    ranges.clear();
    ranges.push_back(card.memory);
    if (card.memory.size != 0 && !except(card.function, build(), Assignment::card_id)) {
        return false;
    }
    const u64 end = end_of_dma(description_, map_.ram.back().end());
    for (const Unit& unit : description_.units) {
        const Abilities able = driver.examine(unit);
        Station station{.unit = unit, .rings = pool.make<Rings>()};
        station.unit.registers.size = std::max(unit.registers.size, able.register_size);
        if (able.is_usable && end <= x86::entry_span(able.levels + 1)) {
            const Station* twin = std::ranges::find_if(stations_, [&](const Station& other) {
                return other.directory != 0 && are_alike(driver, unit, other.unit);
            });
            const std::span own{exceptions.begin(), unit.segment == 0 ? exceptions.size() : 0};
            station.directory = twin != stations_.end()
                                    ? twin->directory
                                    : driver.make_directory(pool, {*common, own, able.levels});
            if (station.directory == 0) {
                return false;
            }
        }
        if (station.rings == nullptr || !take_from_guest(station, host_space, mmio)) {
            return false;
        }
        stations_.push_back(station);
    }
    const Range table = description_.table.place(); // It need not be in what counts as RAM.
    const Physical first = Physical{table.start}.page();
    return host_space.map({first.value, pages_for(table.end() - first.value) * page_size}, first,
                          HostSpace::Use::variables);
}

// Also one that cannot be used. The mediators take the guest's DMA addresses for physical ones.
bool Iommu::take_from_guest(Station& station, HostSpace& host_space, Mmio& mmio) {
    const Unit& unit = station.unit;
    const u32 address = pci::requester.place(unit.requester);
    station.is_function =
        description_.vendor == Vendor::amd && unit.segment == 0 &&
        pci::full_class.get(pci::PortFunction(address).read(pci::class_register)) == iommu_class;
    if (station.is_function) {
        pci_.hide(address); // Its registers could be moved from there.
    }
    pci_.keep_clear(unit.registers);
    return host_space.map(unit.registers, {unit.registers.start}, HostSpace::Use::device) &&
           mmio.trap(*this, unit.registers, Access::all);
}

void Iommu::start(const Clock& clock) {
    if (stations_.empty()) {
        return;
    }
    description_.table.withdraw();
    protects_ = description_.is_whole;
    for (const Station& station : stations_) {
        protects_ &= station.directory != 0 && driver_for(description_)
                                                   .start(station.unit, station.directory,
                                                          *station.rings, now() + clock.seconds(1));
    }
    owes_warning_ = !protects_;
}

std::string_view Iommu::protection() const {
    return !protects_ ? "none" : description_.vendor == Vendor::intel ? "vt-d" : "amd-vi";
}

void Iommu::report_faults() {
    if (std::exchange(owes_warning_, false)) {
        reporter_.alert(boot_cpu, AlertKind::unsupported,
                        "an IOMMU could not be started, so devices can reach the hypervisor");
    }
    for (const Station& station : stations_) {
        if (station.directory == 0) {
            continue;
        }
        // A unit whose log has failed still says in its PCI status that it has blocked something.
        const bool has_blocked =
            station.is_function && pci_.take_abort(pci::requester.place(station.unit.requester));
        const Faults faults = driver_for(description_).take_faults(station.unit, *station.rings);
        for (const Fault fault : faults) {
            report(fault);
        }
        if (has_blocked && faults.empty()) {
            reporter_.alert(boot_cpu, AlertKind::device_dma,
                            "a device was kept from reaching outside the guest's memory");
        }
    }
}

void Iommu::report(Fault fault) {
    const std::string_view what = map_.is_ours(page_at({fault.address}))
                                      ? " was kept from reaching the hypervisor's memory"
                                      : " was kept from reaching outside the guest's memory";
    StaticVector<char, 80> detail;
    detail.append(std::string_view{"device "});
    detail.append(pci::name_of(pci::requester.place(fault.requester)));
    detail.append(what);
    reporter_.alert(boot_cpu, AlertKind::device_dma, text_of(detail), fault.address);
}

void Iommu::write(CpuId cpu, Range access, u64) {
    reporter_.alert(cpu, AlertKind::device_dma, "the guest wrote to the IOMMU, in vain",
                    access.start);
}

} // namespace uw::iommu
