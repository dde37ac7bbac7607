// What a write to a watched frame shows.
#include "introspect/cache/inference.hpp"

namespace uw::cache {
namespace {

// What a frame that was known to be free is used for.
Cause cause_of(Write write) {
    switch (write) {
    case Write::copy_on_write:
    case Write::page_copy:
        return Cause::copy_on_write;
    case Write::from_process:
        return Cause::write;
    default:
        return Cause::allocation;
    }
}

} // namespace

[[gnu::flatten]] Inference::Next Inference::first_write(CpuId cpu, Physical address,
                                                        Writer writer) {
    const Write write = writer.kind;
    const auto frame = frames_.index_of(address);
    if (!frame) {
        return Next::run;
    }
    if (frames_.is_marked(*frame)) [[unlikely]] {
        if (write == Write::store) {
            const Physical word{address.value & -sizeof(u64)};
            step_ = {cpu, word, memory_.load<u64>(word).value_or(0)};
            return Next::step;
        }
        const bool is_in_place =
            write == Write::from_process
                ? liveness_.is_kept_by_process(*frame)
                : write == Write::string && frames_.state(*frame) == State::none;
        if (!is_in_place) {
            retire_bitmaps(*frame);
        }
    }
    const State state = frames_.state(*frame);
    // Where a kernel zeroes what it hands out, a copy to any other frame is a change in place.
    if (write == Write::page_copy && (state == State::cleared || votes_ > 0)) [[unlikely]] {
        note_copy(writer.source, *frame);
    }
    if (state == State::cleared) {
        if (write == Write::clear) {
            return Next::emulate;
        }
        evict(cpu, *frame, cause_of(write));
    } else if (is_unchanged(state)) {
        if (write == Write::by_process) {
            set_state(*frame, state == State::inherited ? State::doubtful : State::dirty);
        } else if (!was_reclaimed(*frame)) {
            drop(*frame);
        } else if (write == Write::clear) {
            vote(-1);
            set_state(*frame, State::cleared);
            return Next::emulate;
        } else if (write == Write::copy_on_write) {
            evict(cpu, *frame, Cause::copy_on_write);
        } else if (state == State::swapped_out) {
            // A kernel changes a process's page only through that process's mapping.
            evict(cpu, *frame, cause_of(write));
        } else {
            set_state(*frame, State::doubtful);
        }
    }
    watches_.unwatch(watch_, page_at(address));
    return Next::run;
}

void Inference::note_copy(Physical source, Index copy) {
    const auto original = frames_.index_of(source);
    if (original && original != copy && frames_.state(*original) != State::none &&
        frames_.state(*original) != State::cleared) {
        copies_.note(*original, copy);
    }
}

void Inference::give_up(CpuId cpu, Physical page) {
    const auto frame = frames_.index_of(page);
    if (frame && frames_.state(*frame) == State::cleared) {
        evict(cpu, *frame, Cause::allocation);
        unwatch(*frame);
    }
}

// A store that changed nothing tells nothing, so the watch stays for the next.
void Inference::stepped(CpuId cpu, Physical page) {
    const auto frame = frames_.index_of(page);
    if (!frame || !step_ || step_->cpu != cpu || step_->word.page() != page) {
        return;
    }
    const Step step = *step_;
    step_.reset();
    const u64 after = memory_.load<u64>(step.word).value_or(0);
    if (after == step.before) {
        return;
    }
    const bool is_in_place = liveness_.is_bitmap_change(step.word, step.before, after);
    if (!is_in_place) {
        retire_bitmaps(*frame);
    }
    if (is_unchanged(frames_.state(*frame))) {
        set_state(*frame, State::doubtful);
    }
    watches_.unwatch(watch_, page_at(page));
}

} // namespace uw::cache
