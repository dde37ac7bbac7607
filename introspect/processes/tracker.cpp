#include "introspect/processes/tracker.hpp"

#include "introspect/processes/user_mappings.hpp"

namespace uw::processes {
namespace {

// An idle kernel takes interrupts on the last root that it loaded, and nothing shows when it hands
// the CPU to a process. So this much of each waking is nobody's: what Linux needs to take a timer
// interrupt and halt again. A fixed amount is also the most that a process can gain by sleeping.
constexpr Ticks cost_of_waking = 5000;

// Under isolation each system call loads CR3 twice, so the running space's own operands must not
// exit: both twins, each with and without a TLB flush. An operand of any other space would hide a
// switch, and that of a root with no space a start, once the page is reused.
QuietRoots quiet_roots_of(const Space* space, u64 operand) {
    QuietRoots roots;
    const auto allow = [&](u64 value) {
        roots.push_back(value);
        roots.push_back(value ^ x86::cr3::keep_tlb);
    };
    if (space != nullptr) {
        allow(operand);
        if (space->has_twin()) {
            allow(operand ^ space->twin_difference);
        }
    }
    return roots;
}

} // namespace

bool Tracker::start() {
    const auto watch = watches_.add_watcher(*this, Access::write);
    watch_ = watch.value_or(watch_);
    watches_loaded_roots_ = !watches_.format().walks_are_writes();
    return watch.has_value();
}

QuietRoots Tracker::root_loaded(CpuId cpu, Paging paging, u64 operand) {
    const Locked locked(lock_);
    CpuState& state = cpus_[cpu];
    look_at_loaded_root(cpu);
    Space* space = identify(cpu, paging);
    if (space != nullptr && space == state.space && paging.root != state.paging.root) {
        space->twin_difference = (operand ^ state.operand) & (x86::entry::frame | (page_size - 1));
        usual_twin_difference_ = space->twin_difference;
    }
    enter(cpu, space);
    state.paging = paging;
    state.operand = operand;
    return quiet_roots_of(space, operand);
}

void Tracker::sample(CpuId cpu, Paging paging, bool in_user_mode) {
    const Locked locked(lock_);
    CpuState& state = cpus_[cpu];
    look_at_loaded_root(cpu);
    if (state.space != nullptr) {
        return;
    }
    enter(cpu, identify(cpu, paging));
    state.paging = paging;
    state.operand = paging.root.value;
    if (state.space == nullptr && in_user_mode) {
        observer_.lost_track(cpu, paging.root);
    }
}

void Tracker::note_user_sample(CpuId cpu) {
    const Locked locked(lock_);
    if (Space* space = cpus_[cpu].space) {
        ++space->user_samples;
    }
}

void Tracker::halted(CpuId cpu) {
    const Locked locked(lock_);
    look_at_loaded_root(cpu);
    charge(cpu);
    cpus_[cpu].charged_to += cost_of_waking;
}

Space Tracker::space_on(CpuId cpu) {
    const Locked locked(lock_);
    return cpus_[cpu].space != nullptr ? *cpus_[cpu].space : Space{};
}

u64 Tracker::id_at(Physical root) {
    const Locked locked(lock_);
    const Space* space = spaces_.find(root);
    return space != nullptr ? space->id : 0;
}

// A listing ends between two buckets if it can, but the guest may choose roots that share one.
size_t Tracker::list(size_t cursor, Listing& listing) {
    const Locked locked(lock_);
    size_t to_skip = cursor / SpaceTable::buckets;
    for (size_t bucket = cursor % SpaceTable::buckets; bucket < SpaceTable::buckets; ++bucket) {
        size_t count = 0;
        spaces_.for_each_in(bucket, [&](const Space&) { ++count; });
        if (!listing.empty() && listing.size() + count > listing_size) {
            return bucket;
        }
        size_t position = 0;
        spaces_.for_each_in(bucket, [&](Space space) {
            if (position++ >= to_skip && !listing.full()) {
                space.cpu_time += uncharged_time(space);
                listing.push_back(space);
            }
        });
        if (count > to_skip + listing_size) {
            return bucket + (to_skip + listing_size) * SpaceTable::buckets;
        }
        to_skip = 0;
    }
    return 0;
}

void Tracker::forget_all() {
    for (size_t moment = 0; moment < moments_.size(); ++moment) {
        forget(moment);
    }
    const Locked locked(lock_);
    std::ranges::fill(cpus_, CpuState{});
    while (Space* space = spaces_.oldest()) {
        watches_.unwatch(watch_, page_at(space->first.root));
        spaces_.remove(*space);
    }
}

Space* Tracker::identify(CpuId cpu, Paging paging) {
    if (paging.levels() == 0) {
        return nullptr;
    }
    if (Space* known = spaces_.find(paging.root)) {
        return known;
    }
    // A CPU always comes to a twin from the other twin. Where they lie in memory says nothing.
    Space* current = cpus_[cpu].space;
    if (current != nullptr && !current->has_twin() &&
        are_twins(memory_, paging.root, current->first.root)) {
        spaces_.add_twin(*current, paging.root);
        return current;
    }
    Virtual none;
    Virtual& likely = current != nullptr ? current->childs_page : none;
    const auto page = find_user_page(memory_, paging, likely);
    if (!page) {
        return nullptr;
    }
    if (*page != likely) {
        likely = last_searched_page_ = *page;
    }
    return discover(cpu, paging);
}

// Where a kernel takes both roots as one block, this saves the exit for the twin's first load.
// Anywhere else, a page that looks like a twin could be one that was freed.
void Tracker::guess_twin(Space& space) {
    const Physical other{space.first.root.value ^ page_size};
    if ((usual_twin_difference_ & x86::entry::frame) == page_size &&
        spaces_.find(other) == nullptr && share_last_table(memory_, space.first.root, other)) {
        spaces_.add_twin(space, other);
        space.twin_difference = usual_twin_difference_;
    }
}

Space* Tracker::discover(CpuId cpu, Paging paging) {
    Space* space = spaces_.add(paging.root);
    if (space != nullptr &&
        (!watches_loaded_roots_ || watches_.watch(watch_, page_at(paging.root)))) {
        space->id = ++last_id_;
        space->entered_from = cpus_[cpu].space != nullptr ? cpus_[cpu].space->id : 0;
        space->childs_page = last_searched_page_;
        guess_twin(*space);
        observer_.started(cpu, *space);
        return space;
    }
    if (space != nullptr) {
        spaces_.remove(*space);
    }
    observer_.lost_track(cpu, paging.root);
    return nullptr;
}

// Another CPU may have emptied the root just before the watch took hold.
void Tracker::enter(CpuId cpu, Space* space) {
    Space* left = cpus_[cpu].space;
    switch_to(cpu, space);
    if (watches_loaded_roots_ || space == left) {
        return;
    }
    if (space != nullptr) {
        watches_.unwatch(watch_, page_at(space->first.root));
    }
    if (left != nullptr && !is_loaded(*left)) {
        if (!watches_.watch(watch_, page_at(left->first.root))) {
            observer_.lost_track(cpu, left->first.root);
        }
        end_if_empty(cpu, *left);
    }
}

bool Tracker::is_loaded(const Space& space) const {
    return std::ranges::count(cpus_, &space, &CpuState::space) != 0;
}

void Tracker::look_at_loaded_root(CpuId cpu) {
    if (!watches_loaded_roots_ && cpus_[cpu].space != nullptr) {
        end_if_empty(cpu, *cpus_[cpu].space);
    }
}

void Tracker::switch_to(CpuId cpu, Space* space) {
    CpuState& state = cpus_[cpu];
    if (space == state.space) {
        return;
    }
    charge(cpu);
    if (space != nullptr) {
        ++space->switches;
    }
    state.space = space;
}

void Tracker::charge(CpuId cpu) {
    CpuState& state = cpus_[cpu];
    const Ticks busy = observer_.busy_time(cpu);
    if (state.space != nullptr && busy > state.charged_to) {
        state.space->cpu_time += busy - state.charged_to;
    }
    state.charged_to = busy;
}

Ticks Tracker::uncharged_time(const Space& space) const {
    Ticks time = 0;
    for (CpuId cpu = 0; cpu < cpus_.size(); ++cpu) {
        if (const CpuState& state = cpus_[cpu];
            state.space != nullptr && state.space->id == space.id) {
            time += std::max(observer_.busy_time(cpu), state.charged_to) - state.charged_to;
        }
    }
    return time;
}

Verdict Tracker::before_access(CpuId cpu, Physical address, Access, Origin origin) {
    if (origin != Origin::guest || !observer_.emulate_write(cpu, address, watch_)) {
        return Verdict::allow;
    }
    after_write(cpu, address.page());
    return Verdict::handled;
}

// The written page names the space, not the writer's CR3: `exec` tears the old space down after it
// has left it.
[[gnu::flatten]] void Tracker::after_write(CpuId cpu, Physical page) {
    const Locked locked(lock_);
    Space* space = spaces_.find(page);
    if (space != nullptr && space->first.root == page) {
        end_if_empty(cpu, *space);
    }
}

void Tracker::end_if_empty(CpuId cpu, Space& space) {
    if (has_lower_half(memory_, space.first.root)) {
        return;
    }
    for (CpuId each = 0; each < cpus_.size(); ++each) {
        if (cpus_[each].space == &space) {
            switch_to(each, nullptr);
        }
    }
    watches_.unwatch(watch_, page_at(space.first.root));
    observer_.ended(cpu, space);
    spaces_.remove(space);
}

} // namespace uw::processes
