// What each frame held at the moments that the machine may go back to. Only a frame that has
// changed since takes memory.
#pragma once

#include "hv/memory/sparse_map.hpp"
#include "hv/service.hpp"
#include "introspect/cache/frames.hpp"

namespace uw::cache {

class History final : Frames::Witness {
public:
    struct Past {
        Frames::Index frame;
        State state;
        Place place;
        bool has_mark_changed;
    };

    History(Frames& frames, PagePool& pool);

    // As for a Service.
    void remember(size_t moment);
    void forget(size_t moment);

    // Not if the service was off at that moment, or the pool has been full since.
    bool knows(size_t moment) const { return moments_[moment].is_known; }

    // Calls `release(Past)` for each frame that has changed, and then `restore(Past)` for each.
    template <class Release, class Restore>
    void recall(size_t moment, Release release, Restore restore) {
        SparseMap& changes = moments_[moment].changes;
        frames_.set_witness(nullptr);
        for (u64 key = 0, left = changes.size(); left != 0; --left) {
            const Past past = past_of(changes.first_from(key).value_or(SparseMap::Entry{}));
            release(past);
            key = u64{past.frame} + 1;
        }
        while (!changes.empty()) {
            restore(past_of(changes.take_first().value_or(SparseMap::Entry{})));
        }
        frames_.set_witness(this);
    }

    // For when the frames are cleared.
    void lose_all();

private:
    struct Moment {
        bool is_known = false;
        SparseMap changes;
    };

    void before_change(Frames::Index frame, bool of_mark) override;
    static Past past_of(SparseMap::Entry entry);

    Frames& frames_;
    SparseMap::Nodes nodes_;
    std::array<Moment, Service::most_moments> moments_;
    size_t newest_ = 0;
};

} // namespace uw::cache
