#include "cow/timeline.hpp"

namespace uw::cow {
namespace {

using orders::Impasse;
using Gate = Redirector::Gate;
using Hold = Pause::Hold;

constexpr u64 patience_seconds = 3;
constexpr u64 slice_microseconds = 2000;
constexpr u64 least_run_microseconds = 20; // Between two looks for the right moment.
constexpr u64 gate_look_microseconds = 100;
constexpr u64 startup_microseconds = 200;
constexpr unsigned pages_a_step = 64;

// False once `one` is.
template <class One>
bool repeat(One one) {
    for (unsigned count = 0; count < pages_a_step; ++count) {
        if (!one()) {
            return false;
        }
    }
    return true;
}

} // namespace

Timeline::Timeline(Hypervisor& hypervisor)
    : room(hypervisor.pool, *this, hypervisor.cpus.size()),
      layout(hypervisor.boot, hypervisor.disks),
      memory(hypervisor.memory, hypervisor.watches, room), overlay(room, layout),
      redirector(hypervisor.disks, hypervisor.reporter, layout, memory, overlay),
      hypervisor_(hypervisor), committer_(hypervisor.disks, layout, overlay, redirector) {}

bool Timeline::prepare() {
    hypervisor_.pci_guard.survey();
    return std::ranges::all_of(
               checkpoints_,
               [&](Checkpoint& each) { return each.snapshot.prepare(hypervisor_); }) &&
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
    // For a random time, so as not to keep step with the guest's interrupts.
    const Ticks least = hypervisor_.clock.microseconds(least_run_microseconds);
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

template <class Event>
void Timeline::report(Event event) {
    event.number = result_.number;
    event.depth = result_.depth = depth();
    event.pages = result_.pages;
    event.sectors = result_.sectors;
    event.ticks = result_.ticks = now() - stopped_at_;
    hypervisor_.reporter.emit(boot_cpu, event);
}

BusMasters Timeline::judge_masters(bool keep_network, bool switch_off) const {
    return BusMasters::judge(
        hypervisor_.pci_guard.functions(),
        [&](u32 address) { return hypervisor_.disks.is_mediated(address); }, keep_network,
        switch_off);
}

//
// A checkpoint.
//

Outcome Timeline::begin(const orders::Checkpoint& wanted) {
    if (is_working() || is_image() || (wanted.image_only && depth() != 0)) {
        return Outcome::in_use;
    }
    if (DirectRegisters::area_size() == 0) {
        return Outcome::unsupported;
    }
    if (impasse_ != Impasse::none) {
        return Outcome::impasse;
    }
    if (depth() == most_checkpoints) {
        return Outcome::too_deep;
    }
    wanted_ = wanted;
    return start(Gate::closing, &Timeline::is_quiet, &Timeline::take_checkpoint);
}

bool Timeline::is_quiet() {
    if (impasse_ != Impasse::none) {
        return true; // There will be no better moment.
    }
    if (!wanted_.image_only && !are_interrupts_quiet(hypervisor_)) {
        return false;
    }
    const Locked locked(hypervisor_.disks.lock);
    const bool are_disks_quiet =
        !redirector.is_at_disk() && !redirector.is_amid_request() &&
        std::ranges::all_of(hypervisor_.disks.mediators(), &disk::Mediator::is_quiet);
    if (are_disks_quiet) {
        redirector.set_gate(Gate::shut);
    }
    return are_disks_quiet;
}

bool Timeline::take_checkpoint() {
    if (impasse_ != Impasse::none) {
        return finish(Outcome::impasse);
    }
    if (room.is_full()) {
        return finish(Outcome::no_memory);
    }
    Checkpoint& checkpoint = checkpoints_[depth()];
    checkpoint.snapshot.save();
    if (const Outcome outcome = wanted_.image_only ? Outcome::done : prepare_interval(checkpoint);
        outcome != Outcome::done) {
        return finish(outcome);
    }
    for (size_t layer = 0; layer < depth(); ++layer) {
        result_.pages += memory.pages_in(layer);
        result_.sectors += overlay.sectors_in(layer);
    }
    result_.number = checkpoint.number = ++last_number_;
    checkpoint.taken = now();
    memory.push();
    if (!wanted_.image_only) {
        report(eventlog::Checkpoint{.network = checkpoint.has_network});
    }
    return finish(Outcome::done);
}

// What an outer checkpoint has switched off stays off.
Outcome Timeline::prepare_interval(Checkpoint& checkpoint) {
    const PciGuard::Set before = depth() != 0 ? newest().withheld : PciGuard::Set{};
    const BusMasters masters = judge_masters(wanted_.network, wanted_.switch_off);
    in_the_way_ = masters.in_the_way & ~before;
    if (in_the_way_.any()) {
        return Outcome::bus_master;
    }
    hypervisor_.flush(boot_cpu);
    const Services& services = hypervisor_.services;
    if (!std::ranges::all_of(services, [&](Service* each) { return each->remember(depth()); })) {
        std::ranges::for_each(services, [&](Service* each) { each->forget(depth()); });
        return Outcome::no_memory;
    }
    checkpoint.has_network = wanted_.network && (depth() == 0 || newest().has_network);
    checkpoint.withheld = masters.withheld | before;
    hypervisor_.pci_guard.withhold_bus(checkpoint.withheld);
    const Locked locked(hypervisor_.disks.lock);
    overlay.push();
    return Outcome::done;
}

//
// A rollback. It cannot wait for the guest, which may have crashed.
//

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

//
// A commit.
//

Outcome Timeline::begin(const orders::Commit& wanted) {
    if (const Outcome outcome = check_newest(wanted.number); outcome != Outcome::done) {
        return outcome;
    }
    return start(Gate::shut, &Timeline::are_disks_free, &Timeline::begin_commit);
}

bool Timeline::are_disks_free() {
    const Locked locked(hypervisor_.disks.lock);
    const bool writes = overlay.depth() == 1 && overlay.sectors_in(0) != 0;
    return !redirector.is_at_disk() &&
           (!writes ||
            std::ranges::all_of(hypervisor_.disks.mediators(), &disk::Mediator::is_available));
}

bool Timeline::begin_commit() {
    note_newest();
    if (depth() > 1) {
        const bool can_merge = room.pool.pages_left() >= 2 * SparseMap::pages_for_one_key;
        return can_merge ? go_to(&Timeline::empty_layers) : finish(Outcome::no_memory);
    }
    if (is_image()) {
        return go_to(&Timeline::empty_layers);
    }
    const Locked locked(hypervisor_.disks.lock);
    committer_.start();
    return go_to(&Timeline::await_disks);
}

bool Timeline::await_disks() {
    using State = Committer::State;
    State state{};
    {
        const Locked locked(hypervisor_.disks.lock);
        state = committer_.state();
    }
    if (state == State::half_done) {
        reach_impasse(boot_cpu, Impasse::half_committed);
    }
    return state != State::working &&
           (state == State::done ? go_to(&Timeline::empty_layers) : finish(Outcome::disk_error));
}

bool Timeline::empty_layers() {
    const bool merges = depth() > 1;
    if (repeat([&] { return merges ? memory.merge_one() : memory.discard_one(); })) {
        return true;
    }
    const Locked locked(hypervisor_.disks.lock);
    return (!is_image() &&
            repeat([&] { return merges ? overlay.merge_one() : overlay.discard_one(); })) ||
           go_to(&Timeline::end_checkpoint);
}

bool Timeline::end_checkpoint() {
    const bool was_image = is_image();
    {
        const Locked locked(hypervisor_.disks.lock);
        memory.pop();
        if (!was_image) {
            overlay.pop();
        }
    }
    if (was_image) {
        return finish(Outcome::done);
    }
    for (Service* service : hypervisor_.services) {
        service->forget(depth());
    }
    hypervisor_.pci_guard.withhold_bus(depth() != 0 ? newest().withheld : PciGuard::Set{});
    if (is_reset_owed_) {
        impasse_ = Impasse::reset;
    } else {
        leave_impasse("commit");
    }
    report(eventlog::Commit{});
    if (rolled_back_.number != 0) {
        result_ = rolled_back_;
        result_.depth = depth();
    }
    return finish(Outcome::done);
}

//
// Impasses, in which the guest waits for a rollback or a commit.
//

void Timeline::drop_image() {
    if (is_image()) {
        memory.give_up();
    }
}

// An image is not worth a pause.
void Timeline::ran_full(CpuId cpu) {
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
