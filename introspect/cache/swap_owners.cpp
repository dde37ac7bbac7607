#include "introspect/cache/swap_owners.hpp"

#include <algorithm>

namespace uw::cache {
namespace {

constexpr u64 run_sectors = 64 * sectors_a_page;

// Linux frees a written page when reclaim next comes by, so the last few outstay their write.
constexpr u64 lingering_pages = 64;

// What looks like an eviction may be none, so each vouches for only so many pages before it.
constexpr u64 pages_an_eviction = 4;

// A frame that reclaim frees is soon used again. So of the pages whose frames an exit finds unused,
// only those about the front were reclaimed. Older ones were passed over, as Linux does with a
// thousand at a time when it reclaims for one zone. And it is a little ahead of what shows.
constexpr u64 pages_behind_front = 384;
constexpr u64 pages_ahead_of_front = 96;

Place first_of_run(Place place) {
    return {place.device, place.sector / run_sectors * run_sectors};
}

} // namespace

SwapOwners::Run& SwapOwners::slot_for(Place place) {
    return runs_[place.sector / run_sectors % runs_.size()];
}

const SwapOwners::Run* SwapOwners::find(Place place) {
    const Run& run = slot_for(place);
    return run.first == first_of_run(place) ? &run : nullptr;
}

void SwapOwners::note(const disk::Request& request) {
    const bool is_read = request.op == disk::Op::read;
    const Process reader = is_read ? lives_.running_on(request.cpu) : Process{};
    if (reader.id != 0 || has_exited(latest_reader_)) {
        latest_reader_ = reader;
    }
    if (Progress& progress = progress_of(reader); reader.id != 0 && progress.reader != reader.id) {
        progress = {reader.id, pages_read_, pages_read_};
    }
    u64& count = is_read ? pages_read_ : pages_written_;
    const u64 end = request.sector + request.sectors;
    for (u64 sector = request.sector; sector < end;) {
        const Place first = first_of_run({request.device, sector});
        const u64 next = std::min(end, first.sector + run_sectors);
        count += (next - sector + sectors_a_page - 1) / sectors_a_page;
        const Run run = find(first) != nullptr ? slot_for(first) : Run{};
        slot_for(first) = is_read ? Run{first, reader, count, run.written}
                                  : Run{first, run.reader, run.read, count};
        sector = next;
    }
}

void SwapOwners::note_eviction(Place place) {
    const Run* run = find(place);
    if (run == nullptr || run->reader.id == 0) {
        return;
    }
    // After the exit it is only a guess, which must not lead to more.
    Progress& progress = progress_of(run->reader);
    if (progress.reader == run->reader.id && run->read > progress.front &&
        !has_exited(run->reader)) {
        progress.front = std::min(run->read, progress.front + pages_an_eviction);
    }
}

bool SwapOwners::was_freed_after_read(Place place) {
    const Run* run = find(place);
    if (run == nullptr || !has_exited(run->reader)) {
        return false;
    }
    const Progress progress = progress_of(run->reader);
    const u64 lead = std::min(pages_ahead_of_front, progress.front - progress.start);
    return progress.reader != run->reader.id || run->read > progress.front + lead ||
           run->read + pages_behind_front <= progress.front;
}

bool SwapOwners::was_freed_after_write(Place place) {
    const Run* run = find(place);
    return run != nullptr && run->written != 0 && pages_written_ - run->written < lingering_pages &&
           has_exited(latest_reader_);
}

void SwapOwners::clear() {
    latest_reader_ = {};
    progress_.fill({});
    runs_.fill({});
}

} // namespace uw::cache
