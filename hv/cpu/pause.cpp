#include "hv/cpu/pause.hpp"

namespace uw {

void Pause::begin(Reason reason) {
    const Locked locked(lock_);
    start(reason);
}

void Pause::begin_or_defer(Reason reason) {
    const Locked locked(lock_);
    if (free_ == none && is_asked_) {
        deferred_.push_back(reason);
    }
    start(reason);
}

void Pause::forget_deferred(u64 probe) {
    const Locked locked(lock_);
    for (Reason* found = nullptr;
         (found = std::ranges::find(deferred_, probe, &Reason::probe)) != deferred_.end();) {
        deferred_.remove(*found);
    }
}

void Pause::start(Reason reason) {
    const bool is_new = !std::exchange(is_asked_, true) || free_ == all;
    if (is_new || free_ != none) {
        reason_ = reason;
    }
    stop();
    if (!is_logged_) {
        report(reason.cpu, reason);
    }
}

void Pause::report(CpuId self, Reason reason) {
    length_ = std::exchange(is_logged_, true) ? length_ : 0;
    reporter_.emit(self, eventlog::Pause{.cause = name_of(reason.cause), .by_cpu = reason.cpu});
}

void Pause::finish_step(CpuId cpu) {
    if (free_ != cpu) {
        return;
    }
    const Locked locked(lock_);
    if (free_ == cpu) {
        reason_ = {orders::Cause::step, cpu};
        stop();
    }
}

// The clocks stop after the last instruction, so that none can seem to go back.
void Pause::stop() {
    if (free_.exchange(none) != none) {
        doorbells_.ask_all_cpus(Request::hold);
        timers_.stop();
    }
}

void Pause::end(std::string_view cause) {
    const Locked locked(lock_);
    if (free_ == none && !deferred_.empty()) {
        ++runs_;
        reason_ = deferred_.pop_back();
        report(boot_cpu, reason_);
    } else {
        is_asked_ = false;
        run_if_free(cause);
    }
}

void Pause::impose(Hold hold, Reason reason) {
    const Locked locked(lock_);
    const bool is_impasse = hold == Hold::impasse;
    hold_reason_ = is_impasse || holds_ == 0 ? reason : hold_reason_;
    holds_ |= bit(static_cast<u8>(hold));
    stop();
    if (is_impasse && !is_logged_) {
        report(reason.cpu, reason);
    }
}

void Pause::lift(Hold hold, std::string_view cause) {
    const Locked locked(lock_);
    holds_ &= ~bit(static_cast<u8>(hold));
    run_if_free(cause);
}

void Pause::loosen() {
    const Locked locked(lock_);
    if ((holds_ & ~bit(static_cast<u8>(Hold::question))) == bit(static_cast<u8>(Hold::work))) {
        let_go(all);
    }
}

void Pause::run_if_free(std::string_view cause) {
    if (is_asked_ || holds_ != 0) {
        return;
    }
    if (free_ != all) {
        let_go(all);
    }
    if (std::exchange(is_logged_, false)) {
        reporter_.emit(
            boot_cpu, eventlog::Resume{.cause = cause, .duration = clock_.to_nanoseconds(length_)});
    }
}

void Pause::let_one_step(CpuId cpu) {
    const Locked locked(lock_);
    let_go(cpu);
}

void Pause::let_go(CpuId cpu) {
    if (free_ == none) {
        length_ += timers_.start();
    }
    ++runs_;
    free_ = cpu;
}

Pause::State Pause::state() {
    const Locked locked(lock_);
    return {free_ == none, runs_, is_asked_ || holds_ == 0 ? reason_ : hold_reason_, holds_ != 0};
}

} // namespace uw
