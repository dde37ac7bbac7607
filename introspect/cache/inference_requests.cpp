// What a disk request shows.
#include "introspect/cache/inference.hpp"

namespace uw::cache {
namespace {

using disk::Op;

// For one request. Each means a look at every group and at 32,768 blocks.
constexpr unsigned most_bitmaps_to_retire = 8;

// In about the last second.
constexpr u32 evictions_under_pressure = 512;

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
    unsigned bitmaps = 0;
    for (const Range region : request.memory) {
        for (u64 page = region.start & -page_size; page < region.end(); page += page_size) {
            const auto frame = frames_.index_of({page});
            if (!frame || !frames_.is_marked(*frame) || !region.contains(page_at({page}))) {
                continue;
            }
            if (++bitmaps <= most_bitmaps_to_retire) {
                retire_bitmaps(*frame);
            } else {
                frames_.mark(*frame, false);
            }
        }
    }
    if (bitmaps > most_bitmaps_to_retire) {
        liveness_.lose_unmarked();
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
                discard(*frame);
            }
        });
        return true;
    }
    Volume* volume = volumes_.at({request.device, request.sector});
    const bool has_journal = volume != nullptr && volume->journal_overlaps(sectors);
    const Promotion op = request.op == Op::read ? Promotion::read : Promotion::write;
    const State state = op == Promotion::write && volume != nullptr && volume->is_swap()
                            ? State::swapped_out
                            : State::clean;
    bool has_memory = true;
    for_each_piece(request, page_size, [&](u64 sector, Physical page) {
        if (!has_journal || op == Promotion::read || !volume->journal_overlaps({sector, 1})) {
            has_memory = hold(cpu, page, {request.device, sector}, op, state) && has_memory;
        }
    });
    if (op == Promotion::write) {
        confirm_partial_writes(request);
    }
    if (std::exchange(has_lost_mark_, false)) {
        liveness_.lose_unmarked();
    }
    if (volume != nullptr && volume->has_blocks()) {
        const Groups& groups = volume->groups;
        const size_t next = groups.first_from(request.sector);
        if (has_journal || (next < groups.size() && groups[next].bitmap_sector < sectors.end())) {
            for_each_piece(request, volume->geometry.bitmap_size,
                           [&](u64 sector, Physical address) {
                               has_memory = take_block(cpu, *volume, sector, address, request.op) &&
                                            has_memory;
                           });
        }
        // Ntfs-3g uses the partition as a file, so the kernel reads ahead into free clusters.
        if (request.op == Op::write || !volume->is_ntfs()) {
            liveness_.check_in_use({request.device, request.sector});
        }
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
        for_each_page(Physical{region.start}, region.size, [&](Physical part, u64 done, u64 size) {
            const auto frame = size != page_size ? frames_.index_of(part) : std::nullopt;
            if (frame && is_doubtful(frames_.state(*frame))) {
                confirm_in_place(*frame, part, {request.device, sector + done / disk::sector_size});
            }
            return true;
        });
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

bool Inference::hold(CpuId cpu, Physical page, Place place, Promotion op, State next) {
    const auto frame = frames_.index_of(page);
    if (!frame) {
        return true;
    }
    const State state = frames_.state(*frame);
    const auto holder = frames_.find(place);
    if (holder) {
        const bool was_moved = op == Promotion::write && copies_.copy_of(*holder) == frame;
        copies_.forget_original(*holder); // No other copy can be the place's page now.
        if (was_moved) {
            discard(*holder);
        } else if (holder != frame) {
            supersede(cpu, *holder, op);
        }
    }
    copies_.forget_copy(*frame);
    const bool goes_home = holder == frame && op == Promotion::write && state != State::cleared;
    if (goes_home) {
        vote(is_doubtful(state) ? -1 : 0);
        set_state(*frame, next);
    } else {
        // A frame that nothing has written to is only being copied, as to a new place in swap.
        if (is_unchanged(state) && state != State::inherited && op == Promotion::write) {
            drop(*frame);
        } else if (state != State::none) {
            vacate(cpu, *frame, op == Promotion::read ? Cause::read : Cause::write);
        }
        frames_.insert(*frame, place, next);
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

// The frame has another place now, so it holds no bitmap of before.
void Inference::vacate(CpuId cpu, Index frame, Cause cause) {
    const State state = frames_.state(frame);
    if (frames_.is_marked(frame)) [[unlikely]] {
        frames_.mark(frame, false);
        has_lost_mark_ = true;
    }
    if (is_doubtful(state)) {
        settle_doubt(cpu, frame, cause);
    } else if (state == State::cleared || (is_unchanged(state) && was_reclaimed(frame))) {
        vote(is_unchanged(state) ? 1 : 0);
        evict(cpu, frame, cause);
    } else {
        drop(frame);
    }
}

// The place has another frame now. After a read, it must have left the older one. After a write,
// the block may as well have been freed and taken again, but a guest that is short of memory would
// have used the freed frame by then.
[[gnu::noinline]] void Inference::supersede(CpuId cpu, Index older, Promotion op) {
    const State state = frames_.state(older);
    const bool is_read = op == Promotion::read;
    const Volume* volume = volumes_.at(frames_.place(older));
    const bool is_swap = volume != nullptr && volume->is_swap();
    const bool was_kept = is_read || state == State::swapped_out ||
                          (recent_evictions_ >= evictions_under_pressure && !is_swap);
    if (state == State::cleared || (is_unchanged(state) && was_kept) ||
        (is_doubtful(state) && (is_read || votes_ > 0))) {
        evict(cpu, older,
              !is_unchanged(state) ? Cause::allocation
              : is_read            ? Cause::read
                                   : Cause::write);
    } else {
        drop(older);
    }
    if (is_watched(state)) {
        unwatch(older);
    }
}

// For a block of a request that touches the journal or a bitmap.
[[gnu::noinline]] bool Inference::take_block(CpuId cpu, Volume& volume, u64 sector,
                                             Physical address, Op op) {
    if (volume.journal_overlaps({sector, 1})) {
        const auto home = op == Op::write && volume.follower != nullptr
                              ? volume.follower->take(volume.ext, {pointer_to<u8>(address.value),
                                                                   volume.ext.block_size})
                              : std::nullopt;
        if (home && *home < volume.ext.blocks) {
            take_journaled(cpu, volume, *home, address);
        }
        return true;
    }
    Group* group = volume.groups.with_bitmap_at(sector);
    if (group == nullptr) {
        return true;
    }
    has_new_watch_ = true;
    const bool is_watched = watches_.add_watch(watch_, page_at(address));
    if (is_watched) {
        liveness_.learn(*group, address, op == Op::write);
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
    Group* group = volume.groups.with_bitmap_at(volume.sector_of(home));
    if (group != nullptr && (group->cached_at == 0 || group->is_from_journal)) {
        liveness_.learn(*group, address, true);
        group->is_from_journal = true;
    }
}

} // namespace uw::cache
