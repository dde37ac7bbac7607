// The steps of a rollback. None waits for the guest, which may have crashed.
#include "cow/timeline.hpp"

namespace uw::cow {
namespace {

constexpr u64 startup_microseconds = 200;

} // namespace

Outcome Timeline::begin(const orders::Rollback& wanted) {
    if (const Outcome outcome = is_image() ? Outcome::no_checkpoint : check_newest(wanted.number);
        outcome != Outcome::done) {
        return outcome;
    }
    if (impasse_ == Impasse::half_committed) {
        return Outcome::impasse;
    }
    ends_after_rollback_ = wanted.end;
    return start(Gate::shut, nullptr, &Timeline::silence_devices);
}

bool Timeline::silence_devices() {
    hypervisor_.pci_guard.withhold_bus(judge_masters(false, true).withheld);
    newest().snapshot.silence_devices();
    return go_to(&Timeline::start_cpus);
}

bool Timeline::start_cpus() {
    if (newest().snapshot.start_cpus()) {
        return go_to(&Timeline::settle_disks);
    }
    if (now() > give_up_at_) {
        is_reset_owed_ = true;
        reach_impasse(boot_cpu,
                      Impasse::reset); // With its devices silenced, the guest cannot go on.
        return finish(Outcome::not_started);
    }
    step_due_ = now() + hypervisor_.clock.microseconds(startup_microseconds);
    return false;
}

bool Timeline::settle_disks() {
    {
        const Locked locked(hypervisor_.disks.lock);
        const auto mediators = hypervisor_.disks.mediators();
        if (std::ranges::count_if(mediators, &disk::Mediator::settle) != std::ssize(mediators) ||
            redirector.is_at_disk()) {
            return false;
        }
    }
    newest().snapshot.silence_cpus();
    hypervisor_.flush(boot_cpu);
    for (Service* service : hypervisor_.services) {
        service->recall(depth() - 1);
    }
    note_newest();
    return go_to(&Timeline::restore_memory);
}

bool Timeline::restore_memory() {
    if (repeat([&] { return memory.restore_one(); })) {
        return true;
    }
    return go_to(&Timeline::restore_machine);
}

bool Timeline::restore_machine() {
    {
        const Locked locked(hypervisor_.disks.lock);
        if (repeat([&] { return overlay.discard_one(); })) {
            return true;
        }
    }
    newest().snapshot.restore();
    hypervisor_.pci_guard.withhold_bus(newest().withheld);
    is_reset_owed_ = false;
    leave_impasse("rollback");
    report(eventlog::Rollback{});
    rolled_back_ = result_;
    stopped_at_ = now();
    return ends_after_rollback_ ? go_to(&Timeline::begin_commit) : finish(Outcome::done);
}

} // namespace uw::cow
