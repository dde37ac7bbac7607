// Takes the tracker back to an earlier moment. Spaces keep their ids, and no id is given twice.
#include "introspect/processes/tracker.hpp"

namespace uw::processes {

bool Tracker::remember(size_t moment) {
    const Locked locked(lock_);
    Space** link = &moments_[moment];
    for (const Space* space = spaces_.oldest(); space != nullptr; space = space->younger) {
        Space* copy = *link = copies_.make();
        if (copy == nullptr) {
            return false;
        }
        *copy = *space;
        copy->cpu_time += uncharged_time(*space);
        copy->younger = nullptr;
        link = &copy->younger;
    }
    return true;
}

void Tracker::forget(size_t moment) {
    const Locked locked(lock_);
    for (Space*& copy = moments_[moment]; copy != nullptr;) {
        copies_.destroy(std::exchange(copy, copy->younger));
    }
}

// Both lists go by rising id. A page may be the root of one space now and of another then, so all
// that are undone go before any comes back.
void Tracker::recall(size_t moment) {
    const Locked locked(lock_);
    for (CpuId cpu = 0; cpu < cpus_.size(); ++cpu) {
        if (const Space* loaded = cpus_[cpu].space) { // Below, a watch is the mark of a live space.
            static_cast<void>(watches_loaded_roots_ ||
                              watches_.watch(watch_, page_at(loaded->first.root)));
        }
        switch_to(cpu, nullptr);
    }
    const Space* copy = moments_[moment];
    while (Space* space = spaces_.oldest()) {
        while (copy != nullptr && copy->id < space->id) {
            copy = copy->younger;
        }
        if (copy == nullptr || copy->id != space->id) {
            watches_.unwatch(watch_, page_at(space->first.root));
            observer_.undone(*space);
        }
        spaces_.remove(*space);
    }
    for (copy = moments_[moment]; copy != nullptr; copy = copy->younger) {
        const Physical root = copy->first.root;
        const bool had_ended = !watches_.is_watched_by(watch_, root);
        Space* space = spaces_.add_copy(*copy);
        if (space != nullptr && (!had_ended || watches_.watch(watch_, page_at(root)))) {
            if (had_ended) {
                observer_.revived(*space);
            }
            continue;
        }
        if (space != nullptr) {
            spaces_.remove(*space);
        }
        observer_.lost_track(boot_cpu, root);
    }
}

} // namespace uw::processes
