#include "introspect/probes/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::probes {

using orders::Action, orders::Cause;

bool ProbeService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    PagePool& pool = hypervisor.pool;
    const auto states = pool.make_array<Watchpoints::CpuState>(hypervisor.cpus.size());
    probes_ = pool.make_array<Probe>(Watchpoints::capacity);
    fetch_ = pool.make<FetchJob>(hypervisor.memory);
    breakpoints_ = pool.make<Breakpoints>(hypervisor.memory, hypervisor.watches, pool);
    watchpoints_ =
        pool.make<Watchpoints>(hypervisor.memory, hypervisor.watches, hypervisor.cpus, states);
    return !states.empty() && !probes_.empty() && fetch_ != nullptr && breakpoints_ != nullptr &&
           watchpoints_ != nullptr && breakpoints_->start() && watchpoints_->start();
}

void ProbeService::stop() {
    for (Probe& probe : probes_) {
        remove(probe);
    }
}

void ProbeService::host_gone() {
    if (std::ranges::any_of(probes_, &Probe::id)) {
        hypervisor_->doorbells.stop_the_world(boot_cpu, [this] { stop(); });
    }
    if (hooks_ != nullptr) {
        hooks_->host_gone();
    }
}

void ProbeService::keep_house() {
    if (is_in_use()) {
        hooks_->keep_house();
    }
}

void ProbeService::recall(size_t moment) {
    watchpoints_->forget_steps();
    breakpoints_->trust_tables(false);
    if (hooks_ != nullptr) {
        hooks_->recall(moment);
    }
}

void ProbeService::forget(size_t moment) {
    if (hooks_ != nullptr) {
        hooks_->forget(moment);
    }
}

void ProbeService::join(Cpu& cpu) {
    cpu.vcpu().track_breakpoints(true);
}

void ProbeService::leave(Cpu& cpu) {
    cpu.vcpu().track_breakpoints(false);
    cpu.vcpu().track_faults(0);
}

void ProbeService::configure(Cpu& cpu) {
    breakpoints_->trust_tables(true); // A rollback restores the CPUs after memory.
    cpu.vcpu().track_faults(hooks_ != nullptr ? hooks_->fault_vectors() : 0);
}

bool ProbeService::take_fault(Cpu& cpu, const exits::Fault& fault) {
    return hooks_->take_fault(cpu, fault);
}

bool ProbeService::make_hooks() {
    if (hooks_ == nullptr) {
        hooks_ = hypervisor_->pool.make<Hooks>(*hypervisor_, *breakpoints_, advisers);
    }
    return hooks_ != nullptr;
}

Outcome ProbeService::obey(Order& order) {
    const Outcome outcome =
        order.offer<orders::Fetch, orders::AddBreakpoint, orders::AddWatchpoint, orders::AddHook,
                    orders::RemoveProbe, orders::RaiseAlert>(*this);
    if (outcome != Outcome::unknown_order) {
        return outcome;
    }
    return make_hooks() ? hooks_->obey(order) : Outcome::no_memory;
}

Outcome ProbeService::carry_out(const orders::AddHook& wanted, Order& order) {
    const Outcome outcome = make_hooks() ? hooks_->add(++last_id_, wanted) : Outcome::no_memory;
    return outcome == Outcome::done ? order.answer(orders::AddHook::Answer{.probe = last_id_})
                                    : outcome;
}

Outcome ProbeService::carry_out(const orders::RaiseAlert& wanted, Order&) {
    hypervisor_->reporter.emit(boot_cpu,
                               eventlog::Alert{.kind = wanted.kind, .detail = wanted.detail});
    return Outcome::done;
}

Outcome ProbeService::carry_out(const orders::Fetch& fetch, Order& order) {
    return fetch_->start(fetch, order);
}

template <class Kind, class Add>
Outcome ProbeService::add(Cause kind, Action action, Order& order, Add add_probe) {
    const auto probe = std::ranges::find(probes_, 0, &Probe::id);
    if (probe == probes_.end()) {
        return Outcome::no_memory;
    }
    Outcome outcome{};
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
        outcome = add_probe(*probe);
        if (outcome == Outcome::done) {
            probe->id = ++last_id_;
            probe->kind = kind;
            probe->action = action;
            probe->hits = 0;
        }
    });
    return outcome == Outcome::done ? order.answer(typename Kind::Answer{.probe = probe->id})
                                    : outcome;
}

Outcome ProbeService::carry_out(const orders::AddBreakpoint& wanted, Order& order) {
    return add<orders::AddBreakpoint>(Cause::breakpoint, wanted.action, order, [&](Probe& probe) {
        return breakpoints_->add(probe, {wanted.address}, {wanted.physical});
    });
}

Outcome ProbeService::carry_out(const orders::AddWatchpoint& wanted, Order& order) {
    const Access access = (wanted.reads ? Access::read : Access::none) |
                          (wanted.writes ? Access::write : Access::none);
    return add<orders::AddWatchpoint>(Cause::watchpoint, wanted.action, order, [&](Probe& probe) {
        return watchpoints_->add(probe, {wanted.physical, wanted.size}, access);
    });
}

Outcome ProbeService::carry_out(const orders::RemoveProbe& wanted, Order& order) {
    const auto probe = std::ranges::find(probes_, wanted.probe, &Probe::id);
    if (wanted.probe == 0 || probe == probes_.end()) {
        return hooks_ != nullptr ? hooks_->carry_out(wanted, order) : Outcome::bad_value;
    }
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] { remove(*probe); });
    return order.answer(orders::RemoveProbe::Answer{.hits = probe->hits});
}

void ProbeService::remove(Probe& probe) {
    breakpoints_->remove(probe);
    watchpoints_->remove(probe);
    hypervisor_->pause.forget_deferred(std::exchange(probe.id, 0));
}

bool ProbeService::Probe::holds(Cpu& cpu) {
    if (action == Action::pause) {
        cpu.hypervisor().pause.begin({kind, cpu.id(), id});
    }
    return action == Action::pause;
}

void ProbeService::Probe::hit(Cpu& cpu) {
    ++hits;
    if (kind == Cause::watchpoint && action == Action::pause) {
        cpu.hypervisor().pause.begin_or_defer({kind, cpu.id(), id});
    }
}

} // namespace uw::probes
