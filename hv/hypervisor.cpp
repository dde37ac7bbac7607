#include "hv/hypervisor.hpp"

#include "hv/host/image.hpp"
#include "hv/host/panic.hpp"

#include <cstring>

namespace uw {
namespace {

constexpr u64 log_pages = 64 + pages_for(Reporter::reply_storage);
constexpr u64 seconds_between_stats = 10;

Hypervisor* the_hypervisor = nullptr;

StaticVector<Range, UW_MAX_RAM_RANGES> ram_of(const UwBootInfo& boot) {
    StaticVector<Range, UW_MAX_RAM_RANGES> ram;
    for (const UwRange& range : std::span{boot.ram, boot.ram_ranges}) {
        ram.push_back({range.start, range.size});
    }
    return ram;
}

StaticVector<Range, UW_MAX_ANNEXES> annexes_of(const UwBootInfo& boot) {
    StaticVector<Range, UW_MAX_ANNEXES> annexes;
    for (const UwRange& range : boot.annexes) {
        if (range.size != 0) {
            annexes.push_back({range.start, range.size});
        }
    }
    return annexes;
}

u64 ram_size(const UwBootInfo& boot) {
    u64 size = 0;
    for (const Range range : ram_of(boot)) {
        size += range.size;
    }
    return size;
}

// An upper bound on the tables that map `bytes` of memory with pages of one level.
u64 tables_for(u64 bytes, x86::Level page_level) {
    u64 tables = 1;
    for (x86::Level level = page_level + 1; level <= PageTable::top_level; ++level) {
        tables += bytes / x86::entry_span(level) + 2;
    }
    return tables;
}

void send_nmi(CpuId target) {
    Cpu::current().apic().send_nmi(the_hypervisor->cpus[target]->apic());
}

} // namespace

u64 Hypervisor::memory_needed(const UwBootInfo& boot) {
    const u64 per_cpu = pages_for(sizeof(Cpu)) + pages_for(backend().vcpu_size()) + 1;
    const u64 objects = pages_for(sizeof(Hypervisor)) + log_pages + boot.cpus * per_cpu +
                        pages_for(backend().shared_size(boot.cpus)) +
                        disk::Controllers::pages_needed() + Ecam::pages_needed(boot.acpi_root) +
                        iommu::Iommu::pages_needed(boot) +
                        net::Network::pages_needed(boot.network) +
                        Services::pages_needed(Services::at_boot(boot), ram_size(boot));

    const u64 addresses = bit(std::min(x86::physical_address_bits(), PageTable::address_bits));
    const u64 edges = 2 * (boot.ram_ranges + annexes_of(boot).size()) +
                      Mtrrs::max_variable_ranges; // Each splits two pages.
    u64 ram_end = ram_of(boot)[boot.ram_ranges - 1].end();
    for (const Range annex : annexes_of(boot)) {
        ram_end = std::max(ram_end, annex.end());
    }
    const u64 tables = tables_for(addresses, backend().second_level().shape().largest_page) +
                       tables_for(ram_end, HostSpace::largest_page()) + 2 * edges +
                       tables_for(boot.pool_size, 1) + 2 * tables_for(objects * page_size, 1);
    return (objects + tables + pages_for(boot.pool_size)) * page_size;
}

Hypervisor* Hypervisor::create(const UwBootInfo& boot, Range memory) {
    const u64 own_size = pages_for(sizeof(Hypervisor)) * page_size;
    the_hypervisor = new (pointer_to<void>(memory.start))
        Hypervisor(boot, {memory.start + own_size, memory.size - own_size});
    return the_hypervisor->prepare() ? the_hypervisor : nullptr;
}

Hypervisor& Hypervisor::instance() {
    return *the_hypervisor;
}

// These first allocations cannot fail, since they are far smaller than `memory_needed`.
Hypervisor::Hypervisor(const UwBootInfo& info, Range pool_memory)
    : boot(info), clock(boot.tsc_hz, now()), pool(pool_memory), ram(ram_of(boot)),
      annexes(annexes_of(boot)), map{{ram.begin(), ram.end()},
                                     {boot.reserved.start, boot.reserved.size},
                                     {annexes.begin(), annexes.end()}},
      host_space(pool, *pool.make<x86::Table>()),
      doorbells(pool.make_array<Doorbell>(boot.cpus), send_nmi),
      uart(boot.uart_port, boot.baud, clock), network(boot.network, clock),
      ethernet(network, clock), reporter(link(), clock, doorbells, pool.take_pages(log_pages),
                                         boot.boot_id, boot.lossless != 0),
      watches(pool, *pool.make<x86::Table>(), backend().second_level(), doorbells,
              x86::physical_address_bits(), Msrs::hardware_mtrrs()),
      memory(map, watches), self_guard(reporter),
      cpuid(backend().withheld_features(), boot.os_microcode == 0), hypercalls(clock),
      microcode(host_space, memory), power(*this), ports(backend()),
      mmio(watches, memory, reporter,
           [](CpuId id) -> Vcpu& { return instance().cpus[id]->vcpu(); }),
      disks([](Ticks time) { Cpu::current().look_by(time); }), controllers(disks, ports),
      pci_guard(reporter, controllers, map, uart.ports()), ecam(pci_guard),
      iommu(boot, map, pci_guard, reporter), timers(boot.timers),
      pause(doorbells, timers, reporter, clock), cpus(pool.make_array<Cpu*>(boot.cpus)),
      dispatcher(link(), reporter, clock, *this, boot.boot_id), machine_orders_(*this),
      cpu_orders_(*this), memory_orders_(memory, reporter) {}

bool Hypervisor::prepare() {
    install_trap_handlers();
    if (!host_space.map_all(map) || !watches.map_all_memory() ||
        !self_guard.protect(watches, map) || !mmio.prepare() || !uart.prepare(host_space, mmio) ||
        !timers.prepare(host_space, map) || !backend().attach(*this) ||
        !interrupts.prepare(host_space, map, boot.io_apics) ||
        !controllers.prepare({pool, host_space, memory, mmio, reporter, clock,
                              [] { return Cpu::current().id(); }})) {
        return false;
    }
    pci_guard.keep_clear(uart.page());
    if (boot.uart_port.on_pci != 0) {
        pci_guard.hide(boot.uart_port.function);
    }
    pci_guard.pin_mediated(disks);
    if (!network.prepare(pool, mmio, pci_guard) ||
        !ecam.prepare(boot.acpi_root, host_space, mmio) ||
        !iommu.prepare(pool, host_space, mmio, controllers.dma_area(),
                       {network.function(), network.dma_area()})) {
        return false;
    }
    for (PortDevice* device :
         std::to_array<PortDevice*>({&controllers.ide, &uart, &power, &pci_guard, &timers})) {
        ports.add(*device);
    }
    for (CpuId id = 0; id < cpus.size(); ++id) {
        if (!add_cpu(id)) {
            return false;
        }
    }
    for (const Range annex : annexes) {
        pool.annex(annex);
    }
    return services.change_to(Services::at_boot(boot), *this);
}

bool Hypervisor::add_cpu(CpuId id) {
    Vcpu* vcpu = backend().make_vcpu(id, pool, memory, cpuid, watches.root_address());
    if (vcpu == nullptr) {
        return false;
    }
    vcpu->offer_ports_to(controllers.ide);
    cpus[id] = pool.make<Cpu>(*this, id, *vcpu);
    return cpus[id] != nullptr && cpus[id]->prepare();
}

Cpu* Hypervisor::next_unlaunched() {
    return launched_ < cpus.size() ? cpus[(launched_ + 1) % cpus.size()] : nullptr;
}

void Hypervisor::note_launched(Cpu& cpu) {
    ++launched_;
    if (cpu.id() == boot_cpu) {
        iommu.start(clock);
        report_boot(); // Until now the port was the loader's, for its refusals.
        second_due_ = now() + clock.seconds(1);
    }
}

void Hypervisor::report_boot() {
    const Services::Names names = Services::names(services.on());
    reporter.open(eventlog::Boot{
        .version = UW_VERSION,
        .machine = boot.machine,
        .image_hash = boot.image_hash,
        .settings_hash = boot.settings_hash,
        .cpus = boot.cpus,
        .tsc_hz = boot.tsc_hz,
        .services = {names.begin(), names.size()},
        .reserved_base = boot.reserved.start,
        .reserved = boot.reserved.size,
        .pool = boot.pool_size + annexed(),
        .baud = boot.baud,
        .lossless = boot.lossless != 0,
        .clock = boot.unix_time,
        .build_id = image::build_id(),
        .orders = boot.orders != 0,
        .annexed = annexed(),
        .iommu = iommu.protection(),
    });
}

void Hypervisor::keep_house() {
    reporter.adopt_link(boot_cpu);
    iommu.report_faults();
    if (network.exists()) {
        network.keep_house(reporter);
    }
    disks.look(); // The CPU that was to do so may have been stopped.
    if (const auto warning = disks.take_warning(map.ram.back().end()); !warning.empty()) {
        reporter.alert(boot_cpu, AlertKind::unsupported, warning);
    }
    for (Service* service : services) {
        service->keep_house();
    }
    if (now() < second_due_) {
        return;
    }
    second_due_ = std::max(second_due_ + clock.seconds(1), now());
    reporter.emit(boot_cpu,
                  eventlog::Heartbeat{.exits = total_exits(), .orders = boot.orders != 0});
    if (++seconds_ % seconds_between_stats == 0) {
        report_stats(boot_cpu);
    }
    if (seconds_ == boot.panic_after) {
        rehearse_panic();
    }
    watches.tidy();
}

Outcome Hypervisor::obey(Order& order) {
    if (const std::string_view name = orders::service_for(order.type()); !name.empty()) {
        Service* service = services.find(name);
        return service != nullptr ? service->obey(order) : Outcome::service_off;
    }
    Outcome outcome = machine_orders_.obey(order);
    outcome = outcome != Outcome::unknown_order ? outcome : cpu_orders_.obey(order);
    return outcome != Outcome::unknown_order ? outcome : memory_orders_.obey(order);
}

void Hypervisor::flush(CpuId cpu) {
    for (Service* service : services) {
        service->flush(cpu);
    }
}

// Probes first, or one could pause the guest again.
void Hypervisor::release(std::string_view cause) {
    for (Service* service : services) {
        service->host_gone();
    }
    pause.end(cause);
}

u64 Hypervisor::annexed() const {
    u64 size = 0;
    for (const Range annex : annexes) {
        size += annex.size;
    }
    return size;
}

u64 Hypervisor::total_exits() const {
    u64 total = 0;
    for (const Cpu* cpu : cpus) {
        for (size_t reason = 0; reason < exit_reason_names.size(); ++reason) {
            total += cpu->vcpu().exit_count(reason);
        }
    }
    return total;
}

std::array<eventlog::Named, exit_reason_names.size()> Hypervisor::exits_by_reason() const {
    std::array<eventlog::Named, exit_reason_names.size()> exits{};
    for (size_t reason = 0; reason < exits.size(); ++reason) {
        exits[reason].name = exit_reason_names[reason];
        for (const Cpu* each : cpus) {
            exits[reason].value += each->vcpu().exit_count(reason);
        }
    }
    return exits;
}

void Hypervisor::report_stats(CpuId cpu) {
    const auto exits = exits_by_reason();
    reporter.emit(cpu, eventlog::Stats{.exits = exits,
                                       .pool_used = pool.used(),
                                       .pool_size = pool.size(),
                                       .link_bytes = reporter.bytes_sent()});
}

void Hypervisor::say_goodbye(CpuId cpu, std::string_view cause) {
    reporter.drain(); // Makes room, and reports any loss.
    flush(cpu);
    reporter.drain();
    report_stats(cpu);
    reporter.emit(cpu, eventlog::Shutdown{.cause = cause});
    reporter.drain();
}

} // namespace uw
