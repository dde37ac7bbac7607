// Follows address spaces from the outside, knowing nothing of the operating system (after Antfarm).
//
// A space starts when a CPU first loads a root that maps user pages. It ends when the last entry of
// that root's lower half is cleared, which a write watch shows: the root page may belong to a new
// space before any CPU switches again. In between, it is charged the busy time of each CPU that has
// it loaded.
//
// Where a page walk counts as a write, a root is watched only while no CPU has it loaded. A CPU
// looks at its own whenever it halts, is sampled or leaves it: no kernel reuses a loaded root.
#pragma once

#include "hv/cpu/vcpu.hpp"
#include "hv/service.hpp"
#include "introspect/processes/space_table.hpp"

namespace uw::processes {

// Called under the tracker's lock, so in a true order.
class Observer {
public:
    virtual void started(CpuId cpu, const Space& space) = 0;
    virtual void ended(CpuId cpu, const Space& space) = 0;
    virtual void lost_track(CpuId cpu, Physical root) = 0;

    // For `recall`.
    virtual void undone(const Space&) {}
    virtual void revived(const Space&) {}

    virtual Ticks busy_time(CpuId cpu) const = 0;

    // With no lock held: makes the write to a root that the CPU has faulted on, if that is simple.
    virtual bool emulate_write(CpuId, Physical, PageWatches::Watch) { return false; }

protected:
    ~Observer() = default;
};

class Tracker final : PageWatcher {
public:
    struct CpuState {
        Space* space = nullptr;
        Paging paging;
        u64 operand = 0;      // What CR3 was last seen loaded from.
        Ticks charged_to = 0; // By the CPU's busy clock. Just after a halt it lies ahead.
    };

    static constexpr size_t listing_size = 64;
    using Listing = StaticVector<Space, listing_size>;

    Tracker(const GuestMemory& memory, PageWatches& watches, PagePool& pool, Observer& observer,
            std::span<CpuState> cpus)
        : memory_(memory), watches_(watches), observer_(observer), cpus_(cpus), spaces_(pool),
          copies_(pool, &PagePool::borrow_page) {}

    [[nodiscard]] bool start();

    // Returns the operands that the CPU may load from now on without telling.
    QuietRoots root_loaded(CpuId cpu, Paging paging, u64 operand);

    // Looks again at a CPU that runs no known space, since a root can gain user pages while loaded.
    void sample(CpuId cpu, Paging paging, bool in_user_mode);

    void note_user_sample(CpuId cpu);
    void halted(CpuId cpu);

    // A copy of the space that the CPU runs. Its id is 0 if there is none.
    Space space_on(CpuId cpu);

    // Of the space that has this root or twin, or 0.
    u64 id_at(Physical root);

    // Calls `visit(space, cpu_time)` for each live space, by rising id, at one instant.
    template <class Visit>
    void for_each(Visit visit) {
        const Locked locked(lock_);
        for (const Space* space = spaces_.oldest(); space != nullptr; space = space->younger) {
            visit(*space, space->cpu_time + uncharged_time(*space));
        }
    }

    // Goes from the youngest space to the oldest, until `is_it(space)`.
    template <class Test>
    void find_youngest(Test is_it) {
        const Locked locked(lock_);
        for (const Space* space = spaces_.youngest(); space != nullptr && !is_it(*space);) {
            space = space->older;
        }
    }

    // Copies live spaces, from a cursor on, for as long as they fit. Returns the next cursor, or 0
    // after the last space. A space that lives throughout is listed exactly once, unless more
    // spaces share its bucket than a listing holds, and one of them ends meanwhile.
    size_t list(size_t cursor, Listing& listing);

    // Drops all spaces, and tells the observer nothing.
    void forget_all();

    // As for a Service. After `recall`, each CPU must tell which root it has.
    [[nodiscard]] bool remember(size_t moment);
    void recall(size_t moment);
    void forget(size_t moment);

private:
    Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;
    void after_write(CpuId cpu, Physical page) override;

    Space* identify(CpuId cpu, Paging paging);
    Space* discover(CpuId cpu, Paging paging);
    void guess_twin(Space& space);
    void enter(CpuId cpu, Space* space);
    void switch_to(CpuId cpu, Space* space);
    bool is_loaded(const Space& space) const;
    void look_at_loaded_root(CpuId cpu);
    void end_if_empty(CpuId cpu, Space& space);
    void charge(CpuId cpu);
    Ticks uncharged_time(const Space& space) const;

    Spinlock lock_;
    const GuestMemory& memory_;
    PageWatches& watches_;
    Observer& observer_;
    PageWatches::Watch watch_{};
    bool watches_loaded_roots_ = true;
    std::span<CpuState> cpus_;
    u64 last_id_ = 0;
    u64 usual_twin_difference_ = 0;
    Virtual last_searched_page_; // A new space's first guess: each exec has its stack in one place.
    SpaceTable spaces_;
    Slab<Space> copies_;
    std::array<Space*, Service::most_moments>
        moments_{}; // The oldest copy of each, which leads to the rest.
};

} // namespace uw::processes
