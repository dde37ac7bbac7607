#include "introspect/cache/frames.hpp"

#include <bit>
#include <cstring>

namespace uw::cache {
namespace {

constexpr u64 most_frames = bit(32) - 1;

// So that pages which follow each other on the disk fall into buckets that do.
constexpr BitField within_page{Frames::sector_bits - 3, 3};
constexpr BitField page_number{0, within_page.shift};
constexpr BitField device_number{Frames::sector_bits, Frames::device_bits};

} // namespace

// There are four to eight frames to a bucket, and a link has three bits more than a bucket's
// number.
unsigned Frames::bucket_bits_for(u64 frames) {
    return std::max<unsigned>(std::bit_width(frames), 4) - 3;
}

u64 Frames::pages_needed(u64 ram_size) {
    const u64 frames = std::min(ram_size / page_size, most_frames);
    return pages_for(frames * entry_size + sizeof(u64)) +
           pages_for(bit(bucket_bits_for(frames)) * sizeof(u32));
}

Frames::Frames(const MemoryMap& map, u64 seed) : banks_(map.guest_banks()), seed_(seed | 1) {
    std::ranges::sort(banks_, std::ranges::greater{}, &Range::size);
    u64 frames = 0;
    for (Range& bank : banks_) {
        bank.size = std::min(bank.size, (most_frames - frames) * page_size);
        frames += bank.size / page_size;
    }
    size_ = frames;
    bucket_bits_ = bucket_bits_for(frames);
    link_field_ = {last_field.shift + 1, bucket_bits_ + 3};
    next_field_ = {last_field.shift, link_field_.width + 1};
    tag_field_ = {link_field_.shift + link_field_.width, device_bits + sector_bits - bucket_bits_};
    static_assert(last_field.shift + 1 + 3 + device_bits + sector_bits == 8 * entry_size);
}

bool Frames::prepare(PagePool& pool) {
    entries_ = pool.take_pages(pages_for(size_ * entry_size + sizeof(u64)));
    buckets_ = entries_.empty() ? buckets_ : pool.make_array<u32>(bit(bucket_bits_));
    return !buckets_.empty();
}

void Frames::clear() {
    std::memset(entries_.data(), 0, entries_.size());
    std::memset(buckets_.data(), 0, buckets_.size_bytes());
}

std::optional<Frames::Index> Frames::index_of(Physical page) const {
    Index first = 0;
    for (const Range bank : banks_) {
        if (bank.contains(page.value)) {
            return first + (page.value - bank.start) / page_size;
        }
        first += bank.size / page_size;
    }
    return std::nullopt;
}

Physical Frames::page_of(Index frame) const {
    u64 offset = frame * page_size;
    const Range* bank = banks_.begin();
    for (; offset >= bank->size; ++bank) {
        offset -= bank->size;
    }
    return {bank->start + offset};
}

u64 Frames::entry(Index frame) const {
    u64 word = 0; // Its top belongs to the next entry.
    std::memcpy(&word, &entries_[frame * entry_size], sizeof word);
    return word;
}

void Frames::put(Index frame, BitField field, u64 value) {
    const u64 word = (entry(frame) & ~field.mask()) | field.place(value);
    std::memcpy(&entries_[frame * entry_size], &word, sizeof word);
}

u32 Frames::scramble(u64 tag) const {
    return ((tag + 1) * seed_) >> (64 - bucket_bits_);
}

Frames::Key Frames::key_of(Place place) const {
    const u64 whole = device_number.place(place.device) |
                      within_page.place(place.sector % sectors_a_page) |
                      place.sector / sectors_a_page;
    const u64 tag = whole >> bucket_bits_;
    return {static_cast<u32>((whole + scramble(tag)) & low_bits(bucket_bits_)), tag};
}

u32 Frames::bucket_of(Index frame) const {
    u64 word = entry(frame);
    while (last_field.get(word) == 0) {
        word = entry(link_field_.get(word));
    }
    return link_field_.get(word);
}

Place Frames::place(Index frame) const {
    const u64 tag = tag_field_.get(entry(frame));
    const u64 whole =
        tag << bucket_bits_ | ((bucket_of(frame) - scramble(tag)) & low_bits(bucket_bits_));
    return {static_cast<u32>(device_number.get(whole)),
            page_number.get(whole) * sectors_a_page + within_page.get(whole)};
}

std::optional<Frames::Index> Frames::find(Place place) const {
    const Key key = key_of(place);
    if (buckets_[key.bucket] == 0) {
        return std::nullopt;
    }
    for (Index frame = buckets_[key.bucket] - 1;;) {
        const u64 word = entry(frame);
        if (tag_field_.get(word) == key.tag) {
            return frame;
        }
        if (last_field.get(word) != 0) {
            return std::nullopt;
        }
        frame = link_field_.get(word);
    }
}

void Frames::insert(Index frame, Place place, State state) {
    tell(frame, false);
    const Key key = key_of(place);
    const u32 first = std::exchange(buckets_[key.bucket], frame + 1);
    put(frame, next_field_, first == 0 ? u64{key.bucket} << 1 | 1 : u64{first - 1} << 1);
    put(frame, tag_field_, key.tag);
    put(frame, state_field, static_cast<u64>(state));
}

void Frames::remove(Index frame) {
    tell(frame, false);
    const u64 word = entry(frame);
    u32& first = buckets_[bucket_of(frame)];
    if (first - 1 == frame) {
        first = last_field.get(word) != 0 ? 0 : link_field_.get(word) + 1;
    } else {
        Index before = first - 1;
        while (link_field_.get(entry(before)) != frame) {
            before = link_field_.get(entry(before));
        }
        put(before, next_field_, next_field_.get(word));
    }
    put(frame, state_field, static_cast<u64>(State::none));
}

} // namespace uw::cache
