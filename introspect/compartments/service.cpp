#include "introspect/compartments/service.hpp"

#include "hv/base/bytes.hpp"
#include "hv/hypercall.h"
#include "hv/hypervisor.hpp"

namespace uw::compartments {

bool CompartmentService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    roster_ = hypervisor.pool.make<Roster>();
    return roster_ != nullptr;
}

void CompartmentService::begin() {
    is_on_ = true;
    probes_.advisers.add(*this);
}

// What it knows would go stale, and addresses are used again.
void CompartmentService::stop() {
    is_on_ = false;
    probes_.advisers.remove(*this);
    roster_->recall({});
    for (size_t moment = 0; moment < most_moments; ++moment) {
        forget(moment);
    }
}

bool CompartmentService::remember(size_t moment) {
    return roster_->remember(hypervisor_->pool, moments_[moment]);
}

void CompartmentService::forget(size_t moment) {
    moments_[moment].clear(hypervisor_->pool);
}

Outcome CompartmentService::carry_out(const orders::ArmCompartments& wanted, Order&) {
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
        launcher_.clear();
        launcher_.append(wanted.launcher);
    });
    return Outcome::done;
}

Outcome CompartmentService::carry_out(const orders::CompartmentOf& wanted, Order& order) {
    const Name found = compartment_of(wanted.thing);
    return order.answer(orders::CompartmentOf::Answer{.name = found.text()});
}

std::optional<u64> CompartmentService::advise(Cpu& cpu, orders::Query query, u64 a, u64 b,
                                              probes::Values& values) {
    using enum orders::Query;
    switch (query) {
    case owner:
        return roster_->owner_of(a);
    case assign:
        return roster_->assign(a, b);
    case enter:
        return this->enter(cpu, a, {b});
    case announce:
        this->announce(cpu, a, b);
        return 0;
    case lists:
        return roster_->lists(a & low_bits(32), {.inode = b, .device = a >> 32});
    case put_name:
        values.put_text(roster_->name_of(a).text());
        return 0;
    case launch:
        return put_launcher(cpu, {a});
    default:
        return std::nullopt;
    }
}

u32 CompartmentService::enter(Cpu& cpu, u64 task, Virtual address) {
    UwEntry entry{};
    const std::span bytes = bytes_in(entry);
    return hypervisor_->memory.read(cpu.vcpu().paging(), address, bytes, true)
               ? roster_->enter(task, entry)
               : UW_STATUS_UNREADABLE;
}

void CompartmentService::announce(Cpu& cpu, u64 task, u64 pid) {
    if (const Name found = compartment_of(task); !found.text().empty()) {
        const u64 space = processes_.space_on(cpu.id()).id;
        hypervisor_->reporter.emit(
            cpu.id(),
            eventlog::CompartmentJoin{.compartment = found.text(), .space = space, .pid = pid});
    }
}

bool CompartmentService::put_launcher(Cpu& cpu, Virtual address) {
    GuestMemory& memory = hypervisor_->memory;
    return !launcher_.empty() &&
           for_each_page(address, launcher_.size(), [&](Virtual part, size_t done, size_t size) {
               const Stretch found = memory.locate(cpu.vcpu().paging(), part);
               return found.kind == Stretch::Kind::ram &&
                      memory.write(cpu.id(), found.address, {&launcher_[done], size});
           });
}

} // namespace uw::compartments
