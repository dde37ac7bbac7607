#include "introspect/hidden/inflater.hpp"

namespace uw::hidden {
namespace {

// A process that has just got the CPU may keep it for microseconds only. One that has not left the
// kernel after many quick tries is in a long system call, or is not running at all.
constexpr unsigned quick_tries = 16;
constexpr u64 quick_try_microseconds = 20;
constexpr u64 slow_look_microseconds = 1000;

} // namespace

bool Inflater::start() {
    const auto watch = watches_.add_watcher(*this, Access::write);
    watch_ = watch.value_or(watch_);
    return watch.has_value();
}

void Inflater::forget_candidates() {
    const Locked locked(lock_);
    candidates_.clear();
}

void Inflater::add_candidate(u64 space) {
    const Locked locked(lock_);
    candidates_.push_back({space, clock_.milliseconds(budget_milliseconds)});
}

void Inflater::begin(u64 seed) {
    const Locked locked(lock_);
    std::ranges::fill(cpus_, CpuState{});
    random_ = seed;
    active_ = true;
}

void Inflater::end(CpuId cpu, std::string_view cause) {
    active_ = false;
    remove_each(cpu, [&](const Patch&) { return cause; });
}

Inflater::Advice Inflater::look(CpuId cpu, const Glimpse& glimpse, Occasion occasion) {
    const Locked locked(lock_);
    if (!active_) {
        return {};
    }
    CpuState& state = cpus_[cpu];
    charge(state, glimpse);
    state = {glimpse.space, glimpse.busy, occasion == Occasion::timer ? state.misses : 0};

    const Candidate* candidate = candidate_for(glimpse.space);
    if (candidate == nullptr) {
        return {};
    }
    Patch* patch = patch_for(glimpse.space);
    if (patch == nullptr) {
        patch = place_patch(*candidate, glimpse);
    }
    if (patch != nullptr) {
        // For a new patch too, since its page could change until it was watched.
        const std::string_view cause = reason_to_remove(*patch, glimpse);
        if (cause.empty()) {
            return {patch->site.place(), std::min(patch->span - patch->used,
                                                  clock_.microseconds(slow_look_microseconds))};
        }
        remove(cpu, *patch, cause);
        state.misses = 0;
    }
    if (candidate->budget == 0) {
        return {};
    }
    return {std::nullopt, candidate->rest != 0 ? candidate->rest : next_try(state)};
}

void Inflater::sweep(CpuId cpu, Ticks now) {
    remove_each(cpu, [&](const Patch& patch) {
        const bool is_old = now > patch.made + clock_.milliseconds(lifetime_milliseconds);
        return !observer_.is_alive(patch) ? "exit" : is_old ? "time" : "";
    });
}

Ticks Inflater::take_spin_time(u64 space) {
    const Locked locked(lock_);
    Candidate* candidate = candidate_for(space);
    return candidate != nullptr ? std::exchange(candidate->spin_time, 0) : 0;
}

// The CPUs' copies of the page would go stale.
Verdict Inflater::before_access(CpuId cpu, Physical address, Access, Origin) {
    remove_each(cpu, [&](const Patch& patch) {
        return patch.site.place().page() == address.page() ? "write" : "";
    });
    return Verdict::allow;
}

Inflater::Candidate* Inflater::candidate_for(u64 space) {
    Candidate* found = std::ranges::lower_bound(candidates_, space, {}, &Candidate::space);
    return found != candidates_.end() && found->space == space ? found : nullptr;
}

Inflater::Patch* Inflater::patch_for(u64 space) {
    Patch* found = std::ranges::find(patches_, space, &Patch::space);
    return found != patches_.end() ? found : nullptr;
}

// The time since the CPU's last look goes to the space that it ran then.
void Inflater::charge(const CpuState& state, const Glimpse& glimpse) {
    Candidate* candidate = candidate_for(state.space);
    if (candidate == nullptr) {
        return;
    }
    const Ticks time = glimpse.busy - state.busy;
    if (Patch* patch = patch_for(state.space)) {
        patch->used += time;
        const bool spins = glimpse.space == state.space && glimpse.in_user_mode &&
                           glimpse.instruction.address == patch->site.address();
        candidate->spin_time += spins ? time : 0;
    } else {
        candidate->rest -= std::min(time, candidate->rest);
    }
}

Inflater::Patch* Inflater::place_patch(const Candidate& candidate, const Glimpse& glimpse) {
    if (candidate.budget == 0 || candidate.rest != 0 || !glimpse.in_user_mode || patches_.full()) {
        return nullptr;
    }
    const auto site = SpinSite::at(memory_, glimpse.paging, glimpse.instruction);
    if (!site || !watches_.watch(watch_, page_at(site->place()))) {
        return nullptr;
    }
    const Ticks span = random_between(clock_.milliseconds(shortest_span_milliseconds),
                                      clock_.milliseconds(longest_span_milliseconds));
    patches_.push_back(
        {glimpse.space, glimpse.paging.root, *site, glimpse.now, std::min(span, candidate.budget)});
    return patches_.end() - 1;
}

// Empty if the patch may stay.
std::string_view Inflater::reason_to_remove(const Patch& patch, const Glimpse& glimpse) {
    if (patch.used >= patch.span) {
        return "time";
    }
    return patch.site.is_intact(memory_, glimpse.paging) ? "" : "unmapped";
}

template <class Reason>
void Inflater::remove_each(CpuId cpu, Reason reason) {
    const Locked locked(lock_);
    for (size_t index = patches_.size(); index-- != 0;) {
        if (const std::string_view cause = reason(patches_[index]); !cause.empty()) {
            remove(cpu, patches_[index], cause);
        }
    }
}

void Inflater::remove(CpuId cpu, Patch& patch, std::string_view cause) {
    // Even a patch that is gone at once costs a whole span, which bounds how many there are.
    Candidate& candidate = *candidate_for(patch.space);
    const Ticks cost = std::max(patch.used, clock_.milliseconds(shortest_span_milliseconds));
    candidate.budget -= std::min(cost, candidate.budget);
    candidate.rest = clock_.milliseconds(rest_milliseconds);

    invalidator_.invalidate_all_cpus(); // Each drops its copy, and then looks again.
    observer_.removed(cpu, patch, cause);
    const Physical page = patch.site.place().page();
    patches_.remove(patch);
    if (std::ranges::none_of(patches_,
                             [&](const Patch& each) { return each.site.place().page() == page; })) {
        watches_.unwatch(watch_, page_at(page));
    }
}

// At random, so that a loop is not always met at the same unsuitable instruction.
Ticks Inflater::next_try(CpuState& state) {
    state.misses = std::min(state.misses + 1, quick_tries + 1);
    const Ticks mean = clock_.microseconds(state.misses <= quick_tries ? quick_try_microseconds
                                                                       : slow_look_microseconds);
    return random_between(mean / 2, mean + mean / 2);
}

// Knuth's linear congruence of 64 bits, whose upper half is the better one.
Ticks Inflater::random_between(Ticks least, Ticks most) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    return least + (random_ >> 32) % (most - least + 1);
}

} // namespace uw::hidden
