#include "introspect/cache/history.hpp"

namespace uw::cache {
namespace {

constexpr u64 is_noted = bit(0);
constexpr u64 mark_changed = bit(1);
constexpr BitField state_field{2, 3};
constexpr BitField device_field{5, Frames::device_bits};
constexpr BitField sector_field{9, Frames::sector_bits};

} // namespace

History::History(Frames& frames, PagePool& pool) : frames_(frames), nodes_(pool) {
    moments_.fill({false, {nodes_, 8 * sizeof(Frames::Index)}});
}

void History::remember(size_t moment) {
    newest_ = moment;
    moments_[moment].is_known = true;
    frames_.set_witness(this);
}

// What the moment before has not noted itself, it takes over.
void History::forget(size_t moment) {
    if (!std::exchange(moments_[moment].is_known, false)) {
        return;
    }
    if (moment == 0 || !knows(moment - 1)) {
        lose_all();
        return;
    }
    newest_ = moment - 1;
    for (;;) {
        const auto entry = moments_[moment].changes.take_first();
        if (!entry) {
            return;
        }
        u64* older = moments_[newest_].changes.insert(entry->key);
        if (older == nullptr) {
            lose_all();
            return;
        }
        *older = *older == 0 ? entry->value : *older | (entry->value & mark_changed);
    }
}

void History::lose_all() {
    frames_.set_witness(nullptr);
    for (Moment& moment : moments_) {
        moment.is_known = false;
        while (moment.changes.take_first()) {
        }
    }
}

void History::before_change(Frames::Index frame, bool of_mark) {
    u64* past = moments_[newest_].changes.insert(frame);
    if (past == nullptr) {
        lose_all();
        return;
    }
    if (const State state = frames_.state(frame); *past == 0) {
        const Place place = state != State::none ? frames_.place(frame) : Place{};
        *past = is_noted | state_field.place(static_cast<u64>(state)) |
                device_field.place(place.device) | sector_field.place(place.sector);
    }
    *past |= of_mark ? mark_changed : 0;
}

History::Past History::past_of(SparseMap::Entry entry) {
    return {static_cast<Frames::Index>(entry.key),
            static_cast<State>(state_field.get(entry.value)),
            {static_cast<u32>(device_field.get(entry.value)), sector_field.get(entry.value)},
            (entry.value & mark_changed) != 0};
}

} // namespace uw::cache
