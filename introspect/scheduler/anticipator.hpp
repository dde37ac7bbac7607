// Anticipatory scheduling for one disk (after Iyer and Druschel, and Antfarm).
//
// A process that reads in sequence asks for more a moment after it is served. A scheduler that
// turns to another at once pays for two seeks. This one leaves the disk idle for that moment, if
// the process has a history of staying near, and waiting has not failed of late.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/base/static_vector.hpp"

#include <optional>

namespace uw::scheduler {

class Anticipator {
public:
    static constexpr size_t capacity = 64;

    struct Job {
        size_t tag = 0;
        u64 space = 0; // 0 if it is not known.
        u64 sector = 0;
        u32 sectors = 0;
        bool is_read = false;
        Ticks arrived = 0;
    };

    explicit Anticipator(const Clock& clock) : clock_(clock) {}

    // False if the queue is full.
    [[nodiscard]] bool arrive(const Job& job);

    // The job to give the disk now, if it is free. Otherwise, ask again at `deadline`.
    std::optional<Job> next(Ticks now);
    Ticks deadline() const {
        return queue_.empty() || serving_ ? never : wait_until_.value_or(never);
    }

    // For the job that was being served, or for one that was taken back.
    void end(size_t tag, Ticks now);

    bool is_empty() const { return queue_.empty(); }

    // For when scheduling stops: takes any waiting job, and forgets the one that is being served.
    Job evict() { return queue_.pop_back(); }
    void forget_disk() { serving_.reset(); }

private:
    struct Habit {
        u64 space = 0;
        u64 next_sector = 0;
        u64 distance = 0; // The recent mean, between the end of one read and the next.
        u64 reads = 0;
        Ticks seen = 0;
    };

    Habit& habit_of(u64 space);
    Job& choose(Ticks now);
    bool is_overdue(const Job& job, Ticks now) const;
    u64 distance_to(const Job& job) const;

    const Clock& clock_;
    StaticVector<Job, capacity> queue_;
    std::optional<Job> serving_;
    u64 head_ = 0;

    u64 awaited_ = 0;
    std::optional<Ticks> wait_until_;
    bool has_waited_ = false;
    u32 penalty_ = 0; // How many chances to pass up after the next wait in vain.
    u32 to_pass_up_ = 0;
    std::array<Habit, 32> habits_{};
};

} // namespace uw::scheduler
