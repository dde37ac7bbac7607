// The steps of a commit.
#include "cow/timeline.hpp"

namespace uw::cow {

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
    hypervisor_.network.is_withheld = depth() != 0 && !newest().has_network;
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

} // namespace uw::cow
