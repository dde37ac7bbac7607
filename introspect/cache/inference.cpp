// How a frame loses its place.
#include "introspect/cache/inference.hpp"

namespace uw::cache {
namespace {

constexpr int most_votes = 256;

bool is_unsettled(State state) {
    return state == State::cleared || is_doubtful(state);
}

} // namespace

// For an unchanged frame that the kernel has let go: false if nobody needed its place any more.
bool Inference::was_reclaimed(Index frame) {
    const Place place = frames_.place(frame);
    if (frames_.state(frame) == State::swapped_out) {
        return !swap_.was_freed_after_write(place);
    }
    if (liveness_.is_free(place)) {
        return false;
    }
    swap_.note_eviction(place);
    return true;
}

// The frame was not written back to its place. If that is still in use, it was never changed there.
// If not, it may have been changed and then deleted.
bool Inference::was_used_anew(Index frame) {
    const bool is_live = !liveness_.is_free(frames_.place(frame));
    vote(is_live ? 1 : 0);
    return is_live || votes_ > 0;
}

[[gnu::noinline]] void Inference::settle_doubt(CpuId cpu, Index frame, Cause cause) {
    if (was_used_anew(frame)) {
        evict(cpu, frame, cause);
    } else {
        drop(frame);
    }
}

// A kernel writes a changed page back, or to its journal, within a turn of the hand.
void Inference::age(CpuId cpu, u32 parts) {
    recent_evictions_ -= (recent_evictions_ + 7) / 8;
    for (u32 count = frames_.size() / parts + 1; count != 0 && unsettled_ != 0; --count) {
        hand_ = hand_ + 1 == frames_.size() ? 0 : hand_ + 1;
        const State state = frames_.state(hand_);
        if (state == State::doubtful) {
            set_state(hand_, State::long_doubtful);
        } else if (state == State::long_doubtful) {
            settle_doubt(cpu, hand_, Cause::allocation);
        } else if (state == State::cleared) {
            give_up(cpu, frames_.page_of(hand_));
        }
    }
}

void Inference::forget_all() {
    for (const Range bank : memory_.map().guest_banks()) {
        watches_.unwatch(watch_, bank);
    }
    frames_.clear();
    copies_.clear();
    step_.reset();
    unsettled_ = 0;
}

// A bitmap that has moved is lost, until the guest next reads or writes it.
void Inference::recall(History& history, size_t moment) {
    const auto release = [&](const History::Past& past) {
        if (past.has_mark_changed) {
            frames_.mark(past.frame, false);
        }
        if (frames_.state(past.frame) != State::none) {
            drop(past.frame);
        }
    };
    const auto restore = [&](const History::Past& past) {
        if (!is_watched(past.state)) {
            unwatch(past.frame);
        } else if (!watches_.add_watch(watch_, page_at(frames_.page_of(past.frame)))) {
            return;
        }
        if (past.state != State::none) {
            frames_.insert(past.frame, past.place, past.state);
            unsettled_ += is_unsettled(past.state) ? 1 : 0;
        }
    };
    history.recall(moment, release, restore);
    watches_.publish();
    liveness_.lose_unmarked();
    copies_.clear();
    step_.reset();
}

void Inference::evict(CpuId cpu, Index frame, Cause cause) {
    const Place place = frames_.place(frame);
    const auto copy = copies_.copy_of(frame);
    drop(frame);
    if (!copy || !inherit(cpu, *copy, place)) {
        report(cpu, place, cause);
    }
}

void Inference::report(CpuId cpu, Place place, Cause cause) {
    ++recent_evictions_;
    runs_.add(cpu, place, cause);
}

// The page may live on in its copy. If that is something else, the eviction shows when it ends.
[[gnu::noinline]] bool Inference::inherit(CpuId cpu, Index copy, Place place) {
    if (frames_.is_marked(copy)) {
        return false;
    }
    if (is_doubtful(frames_.state(copy))) {
        if (was_used_anew(copy)) {
            report(cpu, frames_.place(copy), Cause::allocation);
        }
        drop(copy);
    }
    if (frames_.state(copy) != State::none ||
        !watches_.watch(watch_, page_at(frames_.page_of(copy)))) {
        return false;
    }
    frames_.insert(copy, place, State::inherited);
    return true;
}

// Unless the frame is still watched, there is no telling what it holds.
[[gnu::noinline]] void Inference::retire_bitmaps(Index frame) {
    if (!watches_.is_watched_by(watch_, frames_.page_of(frame))) {
        liveness_.lose(frame);
        return;
    }
    liveness_.retire(frame, [&](Place place) {
        const auto holder =
            place.sector < bit(Frames::sector_bits) ? frames_.find(place) : std::nullopt;
        if (holder && holder != frame && is_unchanged(frames_.state(*holder))) {
            discard(*holder);
        }
    });
}

void Inference::set_state(Index frame, State state) {
    unsettled_ += (is_unsettled(state) ? 1 : 0) - (is_unsettled(frames_.state(frame)) ? 1 : 0);
    frames_.set_state(frame, state);
}

void Inference::drop(Index frame) {
    unsettled_ -= is_unsettled(frames_.state(frame)) ? 1 : 0;
    frames_.remove(frame);
    copies_.forget_original(frame);
}

void Inference::discard(Index frame) {
    drop(frame);
    unwatch(frame);
}

void Inference::unwatch(Index frame) {
    if (!frames_.is_marked(frame)) {
        watches_.unwatch(watch_, page_at(frames_.page_of(frame)));
    }
}

void Inference::vote(int for_reuse) {
    votes_ = std::clamp(votes_ + for_reuse, -most_votes, most_votes);
}

} // namespace uw::cache
