// The only kind of lock. Interrupts are always off in the hypervisor, and its NMI handler takes no
// lock. The order is: a service or device, PageWatches, PagePool; or after any of those,
// the Reporter and then its link or the Network.
#pragma once

#include "hv/base/types.hpp"

#include <atomic>

namespace uw {

inline void relax() {
    __builtin_ia32_pause();
}

// First come, first served, so that a guest that hammers one CPU cannot starve another.
class Spinlock {
public:
    void lock() {
        const u32 ticket = next_.fetch_add(1, std::memory_order_relaxed);
        while (serving_.load(std::memory_order_acquire) != ticket) {
            relax();
        }
    }

    bool try_lock() {
        u32 ticket = serving_.load(std::memory_order_acquire);
        return next_.compare_exchange_strong(ticket, ticket + 1, std::memory_order_acquire);
    }

    // Only the holder writes it, and a store releases on this processor, so no LOCK is needed.
    void unlock() { asm volatile("incl %0" : "+m"(serving_) : : "memory"); }

private:
    std::atomic<u32> next_{0};
    std::atomic<u32> serving_{0};
};

class [[nodiscard]] Locked {
public:
    explicit Locked(Spinlock& lock) : lock_(lock) { lock_.lock(); }
    ~Locked() { lock_.unlock(); }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;

private:
    Spinlock& lock_;
};

} // namespace uw
