#include "introspect/cache/runs.hpp"

#include <algorithm>

namespace uw::cache {

// A kernel frees pages in one order and hands them out in the other, so a run grows at both ends.
void Runs::add(CpuId cpu, Place place, Kind kind) {
    Run* neighbour = nullptr;
    for (Run& run : open_) {
        const u64 length = run.pages * sectors_a_page;
        const u64 offset = place.sector - run.first.sector;
        if (offset + sectors_a_page > length + sectors_a_page || run.first.device != place.device) {
            continue;
        }
        if (offset < length) {
            close(cpu, run);
            neighbour = nullptr;
            break;
        }
        if (run.kind == kind && (offset == length || offset == -sectors_a_page)) {
            neighbour = &run;
        }
    }
    if (neighbour == nullptr) {
        if (open_.full()) {
            close(cpu, open_[0]);
        }
        open_.push_back({place, 1, kind});
        return;
    }
    neighbour->first.sector = std::min(neighbour->first.sector, place.sector);
    if (++neighbour->pages == longest) {
        close(cpu, *neighbour);
    }
}

void Runs::flush(CpuId cpu) {
    for (const Run& run : open_) {
        sink_.take(cpu, run);
    }
    open_.clear();
}

[[gnu::noinline]] void Runs::close(CpuId cpu, Run& run) {
    sink_.take(cpu, run);
    std::copy(&run + 1, open_.end(), &run);
    open_.pop_back();
}

} // namespace uw::cache
