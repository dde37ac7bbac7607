#include "introspect/scheduler/anticipator.hpp"

#include <algorithm>

namespace uw::scheduler {
namespace {

constexpr u64 longest_wait_microseconds = 6000; // Less than a seek.
constexpr u64 longest_queueing_milliseconds = 125;
constexpr u64 near_sectors = 2048;
constexpr u64 reads_for_a_habit = 2;

// Behind a controller that takes one command at a time, the next read cannot come while another is
// held. Every wait is then in vain, and they soon become rare.
constexpr u32 largest_penalty = 4096;

u64 gap(u64 one, u64 other) {
    return one > other ? one - other : other - one;
}

} // namespace

bool Anticipator::arrive(const Job& job) {
    if (!queue_.push_back(job)) {
        return false;
    }
    if (job.is_read && job.space != 0) {
        Habit& habit = habit_of(job.space);
        // One far read must not outweigh many near ones for long.
        const u64 step = std::min(gap(job.sector, habit.next_sector), 4 * near_sectors);
        habit.distance = habit.reads++ == 0 ? 0 : (3 * habit.distance + step) / 4;
        habit.next_sector = job.sector + job.sectors;
        habit.seen = job.arrived;
    }
    return true;
}

std::optional<Anticipator::Job> Anticipator::next(Ticks now) {
    if (serving_ || queue_.empty()) {
        return std::nullopt;
    }
    Job& best = choose(now);
    const bool is_expected = best.space == awaited_ || distance_to(best) <= near_sectors;
    if (wait_until_ && now < *wait_until_ && !is_expected && !is_overdue(best, now)) {
        has_waited_ = true;
        return std::nullopt;
    }
    if (has_waited_ && !is_overdue(best, now)) {
        penalty_ = is_expected ? penalty_ / 2 : std::clamp(4 * penalty_, 1U, largest_penalty);
        to_pass_up_ = is_expected ? 0 : penalty_;
    }
    has_waited_ = false;
    wait_until_.reset();
    serving_ = best;
    head_ = best.sectors != 0 ? best.sector + best.sectors : head_;
    queue_.remove(best);
    return serving_;
}

void Anticipator::end(size_t tag, Ticks now) {
    if (Job* queued = std::ranges::find(queue_, tag, &Job::tag); queued != queue_.end()) {
        queue_.remove(*queued);
    }
    if (!serving_ || serving_->tag != tag) {
        return;
    }
    const Job job = *serving_;
    serving_.reset();
    if (!job.is_read || job.space == 0) {
        return;
    }
    const Habit& habit = habit_of(job.space);
    if (to_pass_up_ != 0) {
        --to_pass_up_;
    } else if (habit.reads >= reads_for_a_habit && habit.distance <= near_sectors) {
        awaited_ = job.space;
        wait_until_ = now + clock_.microseconds(longest_wait_microseconds);
    }
}

Anticipator::Habit& Anticipator::habit_of(u64 space) {
    Habit* found = std::ranges::find(habits_, space, &Habit::space);
    if (found == habits_.end()) {
        found = std::ranges::min_element(habits_, {}, &Habit::seen);
        *found = {space};
    }
    return *found;
}

// The nearest, unless one has waited too long.
Anticipator::Job& Anticipator::choose(Ticks now) {
    Job& oldest = *std::ranges::min_element(queue_, {}, &Job::arrived);
    return is_overdue(oldest, now) ? oldest
                                   : *std::ranges::min_element(queue_, {}, [&](const Job& job) {
                                         return distance_to(job);
                                     });
}

bool Anticipator::is_overdue(const Job& job, Ticks now) const {
    return now > job.arrived + clock_.milliseconds(longest_queueing_milliseconds);
}

u64 Anticipator::distance_to(const Job& job) const {
    return job.sectors != 0 ? gap(job.sector, head_) : 0;
}

} // namespace uw::scheduler
