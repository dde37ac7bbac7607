// Infers what enters and leaves the guest's cache (after Geiger). docs/disk.md has the rules.
//
// A frame that is read from the disk or written to it holds that place. Nothing shows when the
// guest frees the frame, so the place counts as evicted when the frame is put to another use. Each
// such frame is watched until its first write, which often tells which it is.
#pragma once

#include "introspect/cache/copies.hpp"
#include "introspect/cache/first_write.hpp"
#include "introspect/cache/history.hpp"
#include "introspect/cache/liveness.hpp"
#include "introspect/cache/runs.hpp"

namespace uw::cache {

class Inference {
public:
    Inference(const GuestMemory& memory, PageWatches& watches, Frames& frames, Volumes& volumes,
              Runs& runs, SwapOwners& swap)
        : memory_(memory), watches_(watches), frames_(frames), volumes_(volumes), runs_(runs),
          swap_(swap), liveness_(memory, frames, volumes, swap) {}

    void use(PageWatches::Watch watch) { watch_ = watch; }

    // Before a read overwrites its frames.
    void prepare(const disk::Request& request);

    // For a read or write that succeeded. False if a frame could not be watched, for lack of
    // memory.
    bool finish(CpuId cpu, const disk::Request& request);

    enum class Next : u8 {
        run,     // The watch is lifted.
        emulate, // The clear must not lift the watch: emulate it, or else call `give_up`.
        step,    // Let it through, and call `stepped`.
    };
    Next first_write(CpuId cpu, Physical address, Writer writer);
    void give_up(CpuId cpu, Physical page);
    void stepped(CpuId cpu, Physical page);

    // Once a tick: settles old doubts, in a `parts`-th of all frames.
    void age(CpuId cpu, u32 parts);

    void forget_all();

    // Gives each frame the place that it had at a moment which the history knows.
    void recall(History& history, size_t moment);

private:
    using Index = Frames::Index;

    struct Step {
        CpuId cpu;
        Physical word;
        u64 before;
    };

    // In inference_requests.cpp.
    bool is_own_buffer(const disk::Request& request);
    void confirm_partial_writes(const disk::Request& request);
    bool confirm_in_place(Index frame, Physical address, Place place);
    bool hold(CpuId cpu, Physical page, Place place, Promotion op, State next);
    void vacate(CpuId cpu, Index frame, Cause cause);
    void supersede(CpuId cpu, Index older, Promotion op);
    bool take_block(CpuId cpu, Volume& volume, u64 sector, Physical address, disk::Op op);
    void take_journaled(CpuId cpu, Volume& volume, u64 home, Physical address);

    // In inference_writes.cpp.
    void note_copy(Physical source, Index copy);

    bool was_reclaimed(Index frame);
    bool was_used_anew(Index frame);
    void settle_doubt(CpuId cpu, Index frame, Cause cause);
    void evict(CpuId cpu, Index frame, Cause cause);
    void report(CpuId cpu, Place place, Cause cause);
    bool inherit(CpuId cpu, Index copy, Place place);
    void retire_bitmaps(Index frame);
    void set_state(Index frame, State state);
    void drop(Index frame);
    void discard(Index frame);
    void unwatch(Index frame);
    void vote(int for_reuse);

    const GuestMemory& memory_;
    PageWatches& watches_;
    Frames& frames_;
    Volumes& volumes_;
    Runs& runs_;
    SwapOwners& swap_;
    Liveness liveness_;
    Copies copies_;
    PageWatches::Watch watch_{};

    std::optional<Step> step_;
    u64 unsettled_ = 0; // The frames that are cleared or doubtful.
    Index hand_ = 0;
    bool has_new_watch_ = false;
    bool has_lost_mark_ = false;
    std::array<u64, 16> recent_buffers_{}; // Where the latest reads began.
    size_t reads_ = 0;

    // Above zero, a doubt has more often turned out to be a new use than a change in place.
    int votes_ = 0;
    u32 recent_evictions_ = 0;
};

} // namespace uw::cache
