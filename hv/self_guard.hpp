// Keeps the guest out of the hypervisor's memory: it reads zeros there, and its writes vanish.
#pragma once

#include "hv/memory/memory_map.hpp"
#include "hv/memory/page_watches.hpp"
#include "hv/report/reporter.hpp"

namespace uw {

class SelfGuard final : PageWatcher {
public:
    explicit SelfGuard(Reporter& reporter) : reporter_(reporter) {}

    // Concealing takes small pages, for which the annexes are too large. So there a read exits too.
    [[nodiscard]] bool protect(PageWatches& watches, const MemoryMap& map) {
        const auto on_writes = watches.add_watcher(*this, Access::write);
        const auto on_all = watches.add_watcher(*this, Access::all);
        return on_writes && on_all && watches.conceal(map.reserved) &&
               watches.watch(*on_writes, map.reserved) &&
               std::ranges::all_of(map.annexes,
                                   [&](Range annex) { return watches.watch(*on_all, annex); });
    }

private:
    Verdict before_access(CpuId cpu, Physical address, Access access, Origin) override {
        if (intersects(access, Access::write)) {
            reporter_.alert(cpu, AlertKind::hypervisor_memory,
                            "the guest wrote to the hypervisor's memory, in vain", address.value);
        }
        return Verdict::refuse;
    }

    Reporter& reporter_;
};

} // namespace uw
