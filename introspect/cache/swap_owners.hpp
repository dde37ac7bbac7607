// Swap has no bitmap on the disk. But a process that exits frees its slots, and the kernel hands
// out slots in runs, so the process that reads from a run stands for all of it, until it is
// written.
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
    void note(const disk::Request& request) {
        const Process reader =
            request.op == disk::Op::read ? lives_.running_on(request.cpu) : Process{};
        for (u64 at = request.sector / run_sectors;
             at * run_sectors < request.sector + request.sectors; ++at) {
            const Place first{request.device, at * run_sectors};
            run_at(first) = {first, reader};
        }
    }

    bool is_free(Place place) {
        const Run& run = run_at(place);
        return run.first == Place{place.device, place.sector / run_sectors * run_sectors} &&
               run.owner.id != 0 && lives_.has_exited(run.owner);
    }

    void clear() { runs_.fill({}); }

private:
    static constexpr u64 run_sectors = 64 * sectors_a_page;

    struct Run {
        Place first;
        Process owner;
    };

    Run& run_at(Place place) { return runs_[place.sector / run_sectors % runs_.size()]; }

    Lives& lives_;
    std::array<Run, 1024> runs_{};
};

} // namespace uw::cache
