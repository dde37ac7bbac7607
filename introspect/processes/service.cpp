#include "introspect/processes/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::processes {

bool ProcessService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    Observer& observer = *this;
    const auto cpus = hypervisor.pool.make_array<Tracker::CpuState>(hypervisor.cpus.size());
    tracker_ = hypervisor.pool.make<Tracker>(hypervisor.memory, hypervisor.watches, hypervisor.pool,
                                             observer, cpus);
    stores_ = hypervisor.pool.make<WordStores>();
    return !cpus.empty() && tracker_ != nullptr && stores_ != nullptr && tracker_->start();
}

void ProcessService::stop() {
    tracker_->forget_all();
    is_on_ = false;
}

void ProcessService::join(Cpu& cpu) {
    cpu.vcpu().track_roots(true);
    cpu.vcpu().track_idle(
        true); // An idle CPU keeps its last root loaded, but works for no process.
}

void ProcessService::leave(Cpu& cpu) {
    cpu.vcpu().track_roots(false);
    cpu.vcpu().track_idle(false);
    cpu.vcpu().set_quiet_roots({});
}

Outcome ProcessService::carry_out(const orders::Spaces& wanted, Order& order) {
    Tracker::Listing listing;
    const size_t next = tracker_->list(wanted.cursor, listing);
    StaticVector<u64, orders::Spaces::Answer::max_spaces> numbers;
    for (const Space& space : listing) {
        const u64 microseconds =
            hypervisor_->clock.to_nanoseconds(space.cpu_time) / eventlog::ns_per_wire_tick;
        for (const u64 number : {space.id, space.first.root.value, space.second.root.value,
                                 microseconds, space.switches}) {
            numbers.push_back(number);
        }
    }
    return order.answer(
        orders::Spaces::Answer{.next = next, .spaces = {numbers.begin(), numbers.size()}});
}

void ProcessService::root_loaded(Cpu& cpu, u64 operand) {
    Vcpu& vcpu = cpu.vcpu();
    vcpu.set_quiet_roots(tracker_->root_loaded(cpu.id(), vcpu.paging(), operand));
}

void ProcessService::halted(Cpu& cpu) {
    tracker_->halted(cpu.id());
}

void ProcessService::sample(Cpu& cpu) {
    const Vcpu& vcpu = cpu.vcpu();
    tracker_->sample(cpu.id(), vcpu.paging(), vcpu.privilege() == x86::user_privilege);
}

void ProcessService::report_start(CpuId cpu, const Space& space, bool by_rollback) {
    hypervisor_->reporter.emit(cpu, eventlog::ProcessStart{.space = space.id,
                                                           .root = space.first.root.value,
                                                           .rollback = by_rollback});
}

void ProcessService::report_exit(CpuId cpu, const Space& space, bool by_rollback) {
    hypervisor_->reporter.emit(
        cpu, eventlog::ProcessExit{.space = space.id,
                                   .root = space.first.root.value,
                                   .cpu_time = hypervisor_->clock.to_nanoseconds(space.cpu_time),
                                   .switches = space.switches,
                                   .rollback = by_rollback});
}

void ProcessService::lost_track(CpuId cpu, Physical root) {
    hypervisor_->reporter.alert(cpu, AlertKind::untracked_process,
                                "an address space cannot be tracked: the pool is full, or its page "
                                "tables are not 64-bit ones in RAM",
                                root.value);
}

Ticks ProcessService::busy_time(CpuId cpu) const {
    return hypervisor_->cpus[cpu]->vcpu().busy_clock().read(now());
}

[[gnu::flatten]] bool ProcessService::emulate_write(CpuId cpu, Physical address,
                                                    PageWatches::Watch own) {
    Vcpu& vcpu = hypervisor_->cpus[cpu]->vcpu();
    const auto store =
        vcpu.is_access_plain() ? stores_->next(hypervisor_->memory, vcpu) : std::nullopt;
    return store && store->carry_out(hypervisor_->memory, vcpu, address, own);
}

} // namespace uw::processes
