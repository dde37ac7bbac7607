// Carries out the watchers' verdicts on one CPU. An access is let through by running just that
// instruction on a view in which the page is open, so other CPUs stay watched meanwhile, and the
// processor does the work of emulating it.
#pragma once

#include "hv/memory/page_watches.hpp"
#include "hv/memory/view.hpp"

namespace uw {

// The part of a vCPU that this needs.
class Stepper {
public:
    // Runs the guest on these tables, with nothing cached for them.
    virtual void run_on(u64 view_root) = 0;

    // After `run_on`, where code can read its own page even if that is only to be run: any
    // instruction in this page faults, but the one at `place`. It lasts until `leave_view`.
    virtual void confine_to(Physical /*place*/) {}

    // As `run_on`, but exits after each instruction or delivered event.
    virtual void step_on(u64 view_root) = 0;

    // Returns to the shared tables, and to running freely.
    virtual void leave_view() = 0;

    // Drops what this CPU has cached of the shared tables.
    virtual void invalidate_second_level() = 0;

    virtual Virtual instruction_pointer() const = 0;

protected:
    ~Stepper() = default;
};

class WatchedStep {
public:
    // Enough for an instruction that touches five watched pages, each far from the others.
    static constexpr size_t view_pages = 16;

    WatchedStep(CpuId cpu, PageWatches& watches, Stepper& stepper, std::span<x86::Table> pages)
        : cpu_(cpu), watches_(watches), stepper_(stepper), view_(pages) {}

    void on_fault(Physical address, Access access, Origin origin);
    void on_step();

    // Runs the next instruction from the page itself, and not from its substitute for fetches.
    void bypass_substitute(Physical page);

    // Leaves the view, if the CPU is on it. An instruction that has not finished faults again.
    void close() {
        if (!open_.empty()) {
            leave_view();
        }
    }

    bool is_open() const { return !open_.empty(); }
    u64 count() const { return count_; } // Of the times that it has left the view.

    // This CPU's part in Invalidator::invalidate_all_cpus.
    void invalidate() {
        close();
        stepper_.invalidate_second_level();
    }

private:
    struct OpenPage {
        Physical address;
        PageWatches::Page shared;
        Access granted;
        void* decoy; // Takes the page's place once an access was refused.
    };

    OpenPage* find_open(Physical page);
    void let_through(Physical page, const PageWatches::Page& shared, Access access,
                     Verdict verdict);
    bool open(Physical page, const PageWatches::Page& shared, Access access, Verdict verdict);
    void report_writes();
    void leave_view();

    CpuId cpu_;
    PageWatches& watches_;
    Stepper& stepper_;
    View view_;
    StaticVector<OpenPage, view_pages> open_;
    Virtual instruction_;
    u64 count_ = 0;
};

} // namespace uw
