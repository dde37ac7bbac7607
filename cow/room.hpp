// The checkpoints' share of the pool: all but a reserve, which keeps the other services going and
// takes the writes that cannot wait.
#pragma once

#include "hv/memory/page_pool.hpp"
#include "hv/service.hpp"

namespace uw::cow {

inline constexpr size_t most_checkpoints = Service::most_moments;

class Room {
public:
    class Listener {
    public:
        // From any CPU, which may hold the lock of the disks.
        virtual void ran_full(CpuId cpu) = 0;

    protected:
        ~Listener() = default;
    };

    Room(PagePool& pages, Listener& listener, u64 cpus)
        : pool(pages), listener_(listener), reserve_(least_reserve + reserve_a_cpu * cpus) {}

    // If not, the listener hears of it.
    bool has_some(CpuId cpu) const {
        const bool is_full = this->is_full();
        if (is_full) {
            listener_.ran_full(cpu);
        }
        return !is_full;
    }

    bool is_full() const { return pool.pages_left() <= reserve_; }
    void report_full(CpuId cpu) const { listener_.ran_full(cpu); }

    PagePool& pool;

private:
    static constexpr u64 least_reserve = 128;
    static constexpr u64 reserve_a_cpu = 8;

    Listener& listener_;
    u64 reserve_;
};

} // namespace uw::cow
