// INT3s that the guest runs but cannot see. Each lies in a copy of its page that serves fetches
// alone. Reads and writes reach the page itself, and the copy follows each write.
#pragma once

#include "hv/memory/guest_memory.hpp"
#include "hv/orders/order.hpp"

namespace uw::probes {

inline constexpr u8 int3 = 0xcc;

// The mapping that a trap depends on. Once that is gone, as when a module is unloaded, the page may
// hold other code, and the trap is lost. With paging off it depends on none.
struct Anchor {
    Paging paging;
    Virtual address;
};

class Traps final : PageWatcher {
public:
    static constexpr size_t capacity = 448;

    Traps(const GuestMemory& memory, PageWatches& watches, PagePool& pool)
        : memory_(memory), watches_(watches), pool_(pool) {}

    [[nodiscard]] bool start();

    // Only while no CPU runs the guest. A place keeps its trap until each insertion is undone.
    [[nodiscard]] Outcome insert(Physical place, Anchor anchor = {});
    void remove(Physical place, Anchor anchor = {});

    bool has(Physical place) const;
    bool is_lost(Physical place, Anchor anchor) { return find(place, anchor)->is_lost; }
    bool has_lost_any();

    // While a rollback puts the page tables back, no mapping counts as gone.
    bool trusts_tables() const { return are_tables_whole_; }
    void trust_tables(bool are_whole) { are_tables_whole_ = are_whole; }

private:
    struct Trap {
        Physical place;
        Anchor anchor;
        bool is_lost = false;
    };

    struct Copy {
        Physical page;
        u8* bytes;
    };

    void after_write(CpuId cpu, Physical page) override;
    Copy* copy_of(Physical page);
    Trap* find(Physical place, Anchor anchor);
    bool notice_loss(Trap& trap) const;
    void refresh(const Copy& copy);

    Spinlock refresh_lock_;
    const GuestMemory& memory_;
    PageWatches& watches_;
    PagePool& pool_;
    PageWatches::Watch watch_{};
    std::atomic<bool> are_tables_whole_{true};
    StaticVector<Trap, capacity> traps_;
    StaticVector<Copy, capacity> copies_;
};

} // namespace uw::probes
