#include "cow/timeline.hpp"

namespace uw::cow {
namespace {

using Hold = Pause::Hold;

constexpr u64 patience_seconds = 3;
constexpr u64 slice_microseconds = 2000;
constexpr u64 least_run_microseconds = 20; // Between two looks for the right moment.
constexpr u64 wait_per_run = 128;          // It grows by this part of the wait so far.
constexpr u64 gate_look_microseconds = 100;

} // namespace

Timeline::Timeline(Hypervisor& hypervisor)
    : room(hypervisor.pool, *this, hypervisor.cpus.size()),
      layout(hypervisor.boot, hypervisor.disks),
      memory(hypervisor.memory, hypervisor.watches, room), overlay(room, layout),
      redirector(hypervisor.disks, hypervisor.reporter, layout, memory, overlay),
      hypervisor_(hypervisor), committer_(hypervisor.disks, layout, overlay, redirector) {}

bool Timeline::prepare() {
    hypervisor_.pci_guard.survey();
    return std::ranges::all_of(checkpoints_,
                               [&](Checkpoint& each) {
                                   return each.snapshot.prepare(hypervisor_,
                                                                &each - checkpoints_.data());
                               }) &&
           overlay.prepare();
}

Ticks Timeline::advance() {
    const Clock& clock = hypervisor_.clock;
    if (!is_working() && memory.has_given_up()) {
        begin(orders::Commit{});
    }
    const Ticks slice_end = now() + clock.microseconds(slice_microseconds);
    while (is_working() && now() >= step_due_ && now() < slice_end && (this->*step_)()) {
    }
    if (is_working()) {
        return step_due_;
    }
    // The requests that waited would change a paused guest's RAM, which must be the checkpoint's.
    if (redirector.gate() != Gate::open && !hypervisor_.pause.holds(boot_cpu)) {
        set_gate(Gate::open);
    }
    return redirector.gate() == Gate::open ? never
                                           : now() + clock.microseconds(gate_look_microseconds);
}

void Timeline::set_gate(Gate gate) {
    const Locked locked(hypervisor_.disks.lock);
    redirector.set_gate(gate);
}

Outcome Timeline::start(Gate gate, Test test, Step first) {
    set_gate(gate);
    test_ = test;
    first_step_ = first;
    give_up_at_ = now() + hypervisor_.clock.seconds(patience_seconds);
    result_ = rolled_back_ = {};
    go_to(&Timeline::stop_guest);
    return Outcome::busy;
}

bool Timeline::go_to(Step step) {
    step_ = step;
    step_due_ = 0;
    return true;
}

bool Timeline::stop_guest() {
    stopped_at_ = now();
    hypervisor_.pause.impose(Hold::work, {orders::Cause::checkpoint});
    return go_to(&Timeline::test_moment);
}

bool Timeline::test_moment() {
    if (!have_cpus_stopped(hypervisor_)) {
        return false;
    }
    if (test_ == nullptr || (this->*test_)()) {
        return go_to(first_step_);
    }
    if (now() > give_up_at_) {
        return finish(Outcome::not_quiet);
    }
    // For a random time, so as not to keep step with the guest's interrupts. It grows, since a slow
    // CPU may not even get back into the guest at first.
    const Clock& clock = hypervisor_.clock;
    const Ticks waited = now() + clock.seconds(patience_seconds) - give_up_at_;
    const Ticks least = clock.microseconds(least_run_microseconds) + waited / wait_per_run;
    hypervisor_.pause.loosen();
    go_to(&Timeline::stop_guest);
    step_due_ = now() + least + (now() * golden_ratio >> 32) % (8 * least);
    return false;
}

bool Timeline::finish(Outcome outcome) {
    result_.outcome = outcome;
    set_gate(Gate::closing);
    hypervisor_.pause.lift(Hold::work, rolled_back_.number != 0 ? "rollback" : "commit");
    return go_to(nullptr);
}

Outcome Timeline::check_newest(u64 number) const {
    if (is_working()) {
        return Outcome::in_use;
    }
    return depth() == 0 || (number != 0 && number != open().back().number) ? Outcome::no_checkpoint
                                                                           : Outcome::done;
}

void Timeline::note_newest() {
    result_.number = newest().number;
    result_.pages = memory.pages_in(depth() - 1);
    result_.sectors = is_image() ? 0 : overlay.sectors_in(depth() - 1);
}

BusMasters Timeline::judge_masters(bool keep_network, bool switch_off) const {
    return BusMasters::judge(
        hypervisor_.pci_guard.functions(),
        [&](u32 address) { return hypervisor_.disks.is_mediated(address); }, keep_network,
        switch_off);
}

void Timeline::drop_image() {
    is_image_unwanted_ = true; // One may be about to be taken.
    if (is_image()) {
        memory.give_up();
    }
}

// An image is not worth a pause.
[[gnu::noinline]] void Timeline::ran_full(CpuId cpu) {
    if (is_image()) {
        drop_image();
    } else if (impasse_ == Impasse::none) {
        reach_impasse(cpu, Impasse::full);
        hypervisor_.reporter.alert(cpu, AlertKind::store_full,
                                   "the checkpoint's store is full, and the guest is paused: run "
                                   "`underwatch rollback` or `underwatch commit`");
    }
}

bool Timeline::withhold_reset(CpuId cpu) {
    if (overlay.depth() == 0) {
        return false;
    }
    is_reset_owed_ = true;
    reach_impasse(cpu, Impasse::reset);
    hypervisor_.reporter.alert(
        cpu, AlertKind::reset_withheld,
        "the guest tried to reset the machine, and is paused: run `underwatch "
        "rollback`, or `underwatch commit` to let the reset happen");
    return true;
}

// The later ones in the enumeration are harder to leave, and so prevail.
void Timeline::reach_impasse(CpuId cpu, Impasse impasse) {
    for (Impasse seen = impasse_;
         seen < impasse && !impasse_.compare_exchange_weak(seen, impasse);) {
    }
    const auto cause = impasse == Impasse::full    ? orders::Cause::full
                       : impasse == Impasse::reset ? orders::Cause::reset
                                                   : orders::Cause::checkpoint;
    hypervisor_.pause.impose(Hold::impasse, {cause, cpu});
}

void Timeline::leave_impasse(std::string_view cause) {
    impasse_ = Impasse::none;
    hypervisor_.pause.lift(Hold::impasse, cause);
}

} // namespace uw::cow
