#include "hv/orders/machine_orders.hpp"

#include "hv/base/bytes.hpp"
#include "hv/hypervisor.hpp"

namespace uw {

Outcome MachineOrders::carry_out(const orders::Hello& hello, Order& order) {
    hypervisor_.release("hello");
    hypervisor_.dispatcher.set_lease(hello.lease);
    const UwBootInfo& boot = hypervisor_.boot;
    return order.answer(orders::Hello::Answer{.protocol = orders::protocol_version,
                                              .boot_id = boot.boot_id,
                                              .version = UW_VERSION,
                                              .machine = boot.machine,
                                              .cpus = boot.cpus,
                                              .baud = boot.baud});
}

Outcome MachineOrders::carry_out(const orders::Status&, Order& order) {
    const Clock& clock = hypervisor_.clock;
    const Dispatcher::Counts& counts = hypervisor_.dispatcher.counts();
    const Services::Names on = Services::names(hypervisor_.services.on());
    const Services::Names off = Services::names(~hypervisor_.services.on());
    const auto exits = hypervisor_.exits_by_reason();
    return order.answer(orders::Status::Answer{
        .uptime = clock.to_nanoseconds(clock.since_boot(now())),
        .paused_time = clock.to_nanoseconds(hypervisor_.timers.paused()),
        .on = text_of(on),
        .off = text_of(off),
        .exits = exits,
        .reserved = hypervisor_.boot.reserved.size + hypervisor_.annexed(),
        .pool_used = hypervisor_.pool.used(),
        .pool_size = hypervisor_.pool.size(),
        .bytes_sent = hypervisor_.reporter.bytes_sent(),
        .bytes_received = counts.bytes,
        .orders = counts.orders,
        .repeated_orders = counts.repeated,
        .damaged_orders = counts.damaged,
        .iommu = hypervisor_.iommu.protection(),
    });
}

Outcome MachineOrders::carry_out(const orders::FaultStack& wanted, Order&) {
    if (!hypervisor_.network.exists()) {
        return Outcome::unsupported;
    }
    const std::span address = bytes_in(wanted.address);
    hypervisor_.network.call({.kind = UW_FAULT, .in = address});
    return Outcome::done;
}

Outcome MachineOrders::carry_out(const orders::Service& change, Order&) {
    Services& services = hypervisor_.services;
    const Services::Set named = Services::named(change.name);
    if (named == 0) {
        return Outcome::bad_value;
    }
    const Services::Set wanted =
        Services::with_needs(change.on ? services.on() | named : services.on() & ~named);
    const Service* service = services.find(change.name);
    if (!change.on && ((wanted & named) != 0 || (service != nullptr && service->is_in_use()))) {
        return Outcome::in_use;
    }
    if (wanted == services.on()) {
        return Outcome::done;
    }
    bool changed = false;
    hypervisor_.doorbells.stop_the_world(boot_cpu, [&] {
        changed = services.change_to(wanted, hypervisor_);
        if (changed) {
            hypervisor_.doorbells.ask_all_cpus(Request::reconfigure);
            const Services::Names names = Services::names(wanted);
            hypervisor_.reporter.emit(boot_cpu, eventlog::Services{.services = text_of(names)});
        }
    });
    return changed ? Outcome::done : Outcome::no_memory;
}

} // namespace uw
