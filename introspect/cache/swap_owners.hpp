// Swap has no bitmap on the disk. But a process that exits frees its slots, and the kernel hands
// out slots in runs, so the process that reads from a run stands for all of it.
#pragma once

#include "introspect/cache/place.hpp"

#include <array>

namespace uw::cache {

class SwapOwners {
public:
    struct Process {
        u64 id = 0; // 0 for none.
        Physical root;
    };

    class Lives {
    public:
        virtual Process running_on(CpuId cpu) = 0;
        virtual bool has_exited(Process process) = 0;

    protected:
        ~Lives() = default;
    };

    explicit SwapOwners(Lives& lives) : lives_(lives) {}

    // For a request to a swap partition, as the guest issues it.
    void note(const disk::Request& request);

    // For any place.
    void note_eviction(Place place);

    // Whether an exit, and not reclaim, seems to have freed a page that was read from this place.
    bool was_freed_after_read(Place place);

    // The same for a page that was written there.
    bool was_freed_after_write(Place place);

    void clear();

private:
    struct Run {
        Place first;
        Process reader;

        // The counts of all pages read and written, just after its last such request, or 0.
        u64 read;
        u64 written;
    };

    // Reclaim comes to a process's pages in about the order in which they were read.
    struct Progress {
        u64 reader = 0;

        // Counts of all pages read: before the reader's first, and where reclaim was last seen.
        u64 start = 0;
        u64 front = 0;
    };

    Run& slot_for(Place place);
    const Run* find(Place place);
    Progress& progress_of(Process reader) { return progress_[reader.id % progress_.size()]; }
    bool has_exited(Process process) { return process.id != 0 && lives_.has_exited(process); }

    Lives& lives_;
    u64 pages_read_ = 0;
    u64 pages_written_ = 0;
    Process latest_reader_;
    std::array<Progress, 16> progress_{};
    std::array<Run, 1024> runs_{};
};

} // namespace uw::cache
