// The parts that all CPUs share, and how they are put together.
#pragma once

#include "hv/boot.h"
#include "hv/cpu/cpu.hpp"
#include "hv/cpu/pause.hpp"
#include "hv/devices/ecam.hpp"
#include "hv/devices/interrupt_controllers.hpp"
#include "hv/devices/mmio.hpp"
#include "hv/devices/pci_guard.hpp"
#include "hv/devices/power.hpp"
#include "hv/devices/uart.hpp"
#include "hv/emulate/cpuid_policy.hpp"
#include "hv/emulate/hypercalls.hpp"
#include "hv/emulate/microcode.hpp"
#include "hv/iommu/iommu.hpp"
#include "hv/net/ethernet_link.hpp"
#include "hv/orders/cpu_orders.hpp"
#include "hv/orders/dispatcher.hpp"
#include "hv/orders/machine_orders.hpp"
#include "hv/orders/memory_orders.hpp"
#include "hv/report/reporter.hpp"
#include "hv/self_guard.hpp"
#include "hv/services.hpp"

namespace uw {

class Hypervisor final : Dispatcher::Recipient {
public:
    // How much memory `create` needs after the image.
    static u64 memory_needed(const UwBootInfo& boot);

    // Builds everything but launches nothing. Null if memory ran out.
    static Hypervisor* create(const UwBootInfo& boot, Range memory);

    // The one that `create` made.
    static Hypervisor& instance();

    // For the CPU that the loader launches next. It takes the boot CPU last.
    Cpu* next_unlaunched();
    void note_launched(Cpu& cpu);

    // The boot CPU's duties at each tick.
    void keep_house();

    // Has the services send what they were keeping back.
    void flush(CpuId cpu);

    // Lets go of all that the host was holding.
    void release(std::string_view cause) override;

    u64 annexed() const; // In bytes.
    u64 total_exits() const;
    std::array<eventlog::Named, exit_reason_names.size()> exits_by_reason() const;

    // Sends the statistics and the `shutdown` event, and waits until they have left.
    void say_goodbye(CpuId cpu, std::string_view cause);

    // In the order in which they depend on each other.
    const UwBootInfo boot;
    const Clock clock;
    PagePool pool;
    const StaticVector<Range, UW_MAX_RAM_RANGES> ram;
    const StaticVector<Range, UW_MAX_ANNEXES> annexes;
    const MemoryMap map;
    HostSpace host_space;
    Doorbells doorbells;
    Uart uart;
    net::Network network;
    net::EthernetLink ethernet;
    Reporter reporter;
    PageWatches watches;
    GuestMemory memory;
    SelfGuard self_guard;
    const CpuidPolicy cpuid;
    Hypercalls hypercalls;
    Microcode microcode;
    Power power;
    Ports ports;
    Mmio mmio;
    disk::Disks disks;
    disk::Controllers controllers;
    PciGuard pci_guard;
    Ecam ecam;
    iommu::Iommu iommu;
    InterruptControllers interrupts;
    PlatformTimers timers;
    Pause pause;
    const std::span<Cpu*> cpus;
    Services services;
    Dispatcher dispatcher;

private:
    Hypervisor(const UwBootInfo& info, Range pool_memory);

    Link& link() { return boot.network.link_port != 0 ? static_cast<Link&>(ethernet) : uart; }
    bool prepare();
    bool add_cpu(CpuId id);
    void report_boot();
    void report_stats(CpuId cpu);

    Outcome obey(Order& order) override;
    bool is_paused() override { return pause.holds(boot_cpu); }

    MachineOrders machine_orders_;
    CpuOrders cpu_orders_;
    MemoryOrders memory_orders_;
    u32 launched_ = 0;
    u64 seconds_ = 0;
    Ticks second_due_ = never;
};

} // namespace uw
