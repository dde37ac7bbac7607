#include "introspect/cache/inference.hpp"

namespace uw::cache {
namespace {

using disk::Op;

constexpr int most_votes = 256;

// In about the last second.
constexpr u32 evictions_under_pressure = 512;

bool is_doubtful(State state) {
    return state == State::doubtful || state == State::long_doubtful;
}

bool is_unsettled(State state) {
    return state == State::cleared || is_doubtful(state);
}

bool is_watched(State state) {
    return state == State::clean || state == State::cleared;
}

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

// Calls `visit(sector, address)` for each whole and aligned piece of a request's memory.
template <class Visit>
void for_each_piece(const disk::Request& request, u64 size, Visit visit) {
    u64 done = 0;
    for (const Range region : request.memory) {
        for (u64 at = (region.start + size - 1) & -size; at + size <= region.end(); at += size) {
            if (const u64 offset = done + at - region.start; offset % disk::sector_size == 0) {
                visit(request.sector + offset / disk::sector_size, Physical{at});
            }
        }
        done += region.size;
    }
}

} // namespace

void Inference::prepare(const disk::Request& request) {
    for (const Range region : request.memory) {
        for (u64 page = region.start & -page_size; page < region.end(); page += page_size) {
            const auto frame = frames_.index_of({page});
            if (frame && frames_.is_marked(*frame) && region.contains(page_at({page}))) {
                retire_bitmaps(*frame);
            }
        }
    }
}

[[gnu::flatten]] bool Inference::finish(CpuId cpu, const disk::Request& request) {
    const Range sectors{request.sector, request.sectors};
    if (sectors.end() > bit(Frames::sector_bits)) {
        return true;
    }
    if (request.op == Op::read && is_own_buffer(request)) {
        for_each_piece(request, page_size, [&](u64, Physical page) {
            if (const auto frame = frames_.index_of(page);
                frame && frames_.state(*frame) != State::none) {
                drop(*frame);
                unwatch(*frame);
            }
        });
        return true;
    }
    Volume* volume = volumes_.at({request.device, request.sector});
    const bool has_journal = volume != nullptr && volume->journal_overlaps(sectors);
    const Promotion op = request.op == Op::read ? Promotion::read : Promotion::write;
    bool has_memory = true;
    for_each_piece(request, page_size, [&](u64 sector, Physical page) {
        if (!has_journal || op == Promotion::read || !volume->journal_overlaps({sector, 1})) {
            has_memory = hold(cpu, page, {request.device, sector}, op) && has_memory;
        }
    });
    if (op == Promotion::write) {
        confirm_partial_writes(request);
    }
    if (volume != nullptr && volume->is_ext()) {
        const Groups& groups = volume->groups;
        const size_t next = groups.first_from(volume->block_at(request.sector));
        if (has_journal || (next < groups.size() &&
                            volume->sector_of(groups[next].bitmap_block) < sectors.end())) {
            for_each_piece(request, volume->layout.block_size, [&](u64 sector, Physical address) {
                has_memory = take_block(cpu, *volume, sector, address, request.op) && has_memory;
            });
        }
        liveness_.check_in_use({request.device, request.sector});
    }
    if (std::exchange(has_new_watch_, false)) {
        watches_.publish();
    }
    return has_memory;
}

// A cache keeps a page for longer than a few reads. A process that reads past it does not.
bool Inference::is_own_buffer(const disk::Request& request) {
    const u64 start = request.memory[0].start;
    const auto frame = frames_.index_of({start});
    const bool is_recent = std::ranges::find(recent_buffers_, start) != recent_buffers_.end();
    recent_buffers_[reads_++ % recent_buffers_.size()] = start;
    return is_recent && frame && frames_.state(*frame) != State::cleared;
}

// A file system with small blocks writes back only those of a page that changed.
void Inference::confirm_partial_writes(const disk::Request& request) {
    u64 sector = request.sector;
    for (const Range region : request.memory) {
        const auto frame =
            region.size % page_size != 0 ? frames_.index_of({region.start}) : std::nullopt;
        if (frame && is_doubtful(frames_.state(*frame))) {
            confirm_in_place(*frame, {region.start}, {request.device, sector});
        }
        sector += region.size / disk::sector_size;
    }
}

// For a doubtful frame, a part of which belongs at this place.
bool Inference::confirm_in_place(Index frame, Physical address, Place place) {
    const Place start{place.device, place.sector - address.offset() / disk::sector_size};
    const bool is_in_place = frames_.place(frame) == start;
    if (is_in_place) {
        vote(-1);
        set_state(frame, State::dirty);
    }
    return is_in_place;
}

bool Inference::hold(CpuId cpu, Physical page, Place place, Promotion op) {
    const auto frame = frames_.index_of(page);
    if (!frame) {
        return true;
    }
    const State state = frames_.state(*frame);
    const auto holder = frames_.find(place);
    const bool goes_home = holder == frame && op == Promotion::write && state != State::cleared;
    if (goes_home) {
        vote(is_doubtful(state) ? -1 : 0);
        set_state(*frame, State::clean);
    } else {
        // A frame that nothing has written to is only being copied, as to a new place in swap.
        if (state == State::clean && op == Promotion::write) {
            drop(*frame);
        } else if (state != State::none) {
            vacate(cpu, *frame, op == Promotion::read ? Cause::read : Cause::write);
        }
        if (holder && holder != frame) {
            supersede(cpu, *holder, op);
        }
        frames_.insert(*frame, place, State::clean);
        runs_.add(cpu, place, op);
    }
    if (is_watched(state)) {
        return true;
    }
    has_new_watch_ = true;
    if (watches_.add_watch(watch_, page_at(page))) {
        return true;
    }
    drop(*frame);
    return false;
}

// The frame has another place now.
void Inference::vacate(CpuId cpu, Index frame, Cause cause) {
    const State state = frames_.state(frame);
    if (is_doubtful(state)) {
        settle_doubt(cpu, frame, cause);
    } else if (state == State::cleared ||
               (state == State::clean && !liveness_.is_free(frames_.place(frame)))) {
        vote(state == State::clean ? 1 : 0);
        evict(cpu, frame, cause);
    } else {
        drop(frame);
    }
}

// The place has another frame now. After a read, it must have left the older one. After a write,
// the block may as well have been freed and taken again, but a guest that is short of memory would
// have used the freed frame by then.
void Inference::supersede(CpuId cpu, Index older, Promotion op) {
    const State state = frames_.state(older);
    const bool is_read = op == Promotion::read;
    const Volume* volume = volumes_.at(frames_.place(older));
    const bool is_swap = volume != nullptr && volume->content == Volume::Content::swap;
    const bool was_kept = is_read || (recent_evictions_ >= evictions_under_pressure && !is_swap);
    if (state == State::cleared || (state == State::clean && was_kept) ||
        (is_doubtful(state) && (is_read || votes_ > 0))) {
        evict(cpu, older,
              state != State::clean ? Cause::allocation
              : is_read             ? Cause::read
                                    : Cause::write);
    } else {
        drop(older);
    }
    if (is_watched(state)) {
        unwatch(older);
    }
}

// The frame was not written back to its place. If that is still in use, it was never changed there.
// If not, it may have been changed and then deleted.
void Inference::settle_doubt(CpuId cpu, Index frame, Cause cause) {
    const bool is_live = !liveness_.is_free(frames_.place(frame));
    vote(is_live ? 1 : 0);
    if (is_live || votes_ > 0) {
        evict(cpu, frame, cause);
    } else {
        drop(frame);
    }
}

// For a block of a request that touches the journal or a bitmap.
bool Inference::take_block(CpuId cpu, Volume& volume, u64 sector, Physical address, Op op) {
    if (volume.journal_overlaps({sector, 1})) {
        const auto home = op == Op::write && volume.follower != nullptr
                              ? volume.follower->take(volume.layout, {pointer_to<u8>(address.value),
                                                                      volume.layout.block_size})
                              : std::nullopt;
        if (home && *home < volume.layout.blocks) {
            take_journaled(cpu, volume, *home, address);
        }
        return true;
    }
    const u64 block = volume.block_at(sector);
    const size_t index = volume.groups.first_from(block);
    if (index == volume.groups.size() || volume.groups[index].bitmap_block != block) {
        return true;
    }
    has_new_watch_ = true;
    const bool is_watched = watches_.add_watch(watch_, page_at(address));
    if (is_watched) {
        liveness_.learn(volume.groups[index], address, op == Op::write);
    }
    return is_watched;
}

// The journal says where the block belongs, long before it is written there.
void Inference::take_journaled(CpuId cpu, Volume& volume, u64 home, Physical address) {
    const auto frame = frames_.index_of(address);
    if (frame && is_doubtful(frames_.state(*frame)) &&
        !confirm_in_place(*frame, address, {volume.device, volume.sector_of(home)})) {
        settle_doubt(cpu, *frame, Cause::write);
    }
    // A bitmap that the guest made anew has never been read. What is journaled may be a passing
    // copy, so it does not replace a frame that the disk has shown.
    const size_t index = volume.groups.first_from(home);
    if (index < volume.groups.size() && volume.groups[index].bitmap_block == home) {
        Group& group = volume.groups[index];
        if (group.cached_at == 0 || group.is_from_journal) {
            liveness_.learn(group, address, true);
            group.is_from_journal = true;
        }
    }
}

[[gnu::flatten]] Inference::Next Inference::first_write(CpuId cpu, Physical address, Write write) {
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
        if (write != Write::string || frames_.state(*frame) != State::none) {
            retire_bitmaps(*frame);
        }
    }
    const State state = frames_.state(*frame);
    if (state == State::cleared) {
        if (write == Write::clear) {
            return Next::emulate;
        }
        evict(cpu, *frame, cause_of(write));
    } else if (state == State::clean) {
        if (write == Write::by_process) {
            set_state(*frame, State::dirty);
        } else if (liveness_.is_free(frames_.place(*frame))) {
            drop(*frame);
        } else if (write == Write::clear) {
            vote(-1);
            set_state(*frame, State::cleared);
            return Next::emulate;
        } else if (write == Write::copy_on_write) {
            evict(cpu, *frame, Cause::copy_on_write);
        } else {
            set_state(*frame, State::doubtful);
        }
    }
    watches_.unwatch(watch_, page_at(address));
    return Next::run;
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
    if (frames_.state(*frame) == State::clean) {
        set_state(*frame, State::doubtful);
    }
    watches_.unwatch(watch_, page_at(page));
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
    step_.reset();
    unsettled_ = 0;
}

void Inference::evict(CpuId cpu, Index frame, Cause cause) {
    ++recent_evictions_;
    runs_.add(cpu, frames_.place(frame), cause);
    drop(frame);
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
        if (holder && holder != frame && frames_.state(*holder) == State::clean) {
            drop(*holder);
            unwatch(*holder);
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
