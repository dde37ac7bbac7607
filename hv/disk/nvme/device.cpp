#include "hv/disk/nvme/device.hpp"

namespace uw::disk::nvme {
namespace {

constexpr u64 most_entries = page_size / sizeof(Command);
constexpr u64 least_entries = 8;
constexpr u64 least_patience_seconds = 5;

} // namespace

Device::Device(Hardware& hardware, const Clock& clock, DmaArea& area)
    : hardware_(hardware), clock_(clock), memory_(area.take(dma_pages)),
      capabilities_(u64{hardware.read(reg::capabilities + 4)} << 32 |
                    hardware.read(reg::capabilities)),
      stride_(sizeof(u32) << capability::doorbell_stride.get(capabilities_)),
      depth_(std::min(capability::last_entry.get(capabilities_) + 1, most_entries)) {}

bool Device::is_usable() const {
    return (capabilities_ & capability::nvm_commands) != 0 &&
           capability::smallest_page.get(capabilities_) == 0 && depth_ >= least_entries;
}

Command* Device::submissions(u16 pair) const {
    return pointer_to<Command>(address_of(&memory_[2 * page_size * pair]));
}

const volatile Completion* Device::completions(u16 pair) const {
    return pointer_to<Completion>(address_of(submissions(pair)) + page_size);
}

void Device::clear(u16 pair) {
    std::memset(pointer_to<u8>(address_of(completions(pair))), 0, depth_ * sizeof(Completion));
    Pair& each = pairs_[pair];
    each = {.interrupt = each.wanted, .wanted = each.wanted, .is_mute = each.is_mute};
}

void Device::enter(Phase phase) {
    phase_ = phase;
    deadline_ = now() + clock_.seconds(least_patience_seconds) +
                clock_.milliseconds(capability::timeout.get(capabilities_) *
                                    capability::timeout_milliseconds);
}

// A controller's pin may stay asserted through a reset.
[[gnu::noinline]] void Device::reset() {
    const u16 pairs = was_reset_by_another() ? 0 : pairs_.size();
    for (u16 pair = 0; pair < pairs; ++pair) {
        acknowledge(pair);
    }
    wants_to_run_ = false;
    wanted_pairs_ = 0;
    if (phase_ != Phase::stopped && phase_ != Phase::stopping) {
        enter(Phase::stopping);
    }
}

bool Device::run() {
    if (phase_ == Phase::foreign || phase_ == Phase::shut_down) {
        reset();
    }
    wants_to_run_ = true;
    return is_running();
}

bool Device::open(u16 pair, Interrupt interrupt) {
    Pair& each = pairs_[pair];
    if (!run() || pair == admin_pair) {
        return is_running();
    }
    if (each.built == Pair::Built::both && each.interrupt == interrupt &&
        (wanted_pairs_ & bit(pair)) == 0) {
        return true;
    }
    each.is_mute = each.is_mute && each.wanted == interrupt;
    each.wanted = interrupt;
    wanted_pairs_ |= bit(pair);
    build_pair();
    return false;
}

bool Device::shut_down(u32 how) {
    wants_to_run_ = false;
    if (is_running() && busy_pairs_ == 0) {
        hardware_.write(reg::configuration, configuration::enabled |
                                                configuration::usual_entry_sizes |
                                                configuration::shutdown.place(how));
        enter(Phase::shutting_down);
    }
    return phase_ == Phase::shut_down || phase_ == Phase::stopped;
}

bool Device::is_changing() const {
    return phase_ == Phase::stopping || phase_ == Phase::starting ||
           phase_ == Phase::shutting_down || (phase_ == Phase::stopped && wants_to_run_) ||
           (has_own_command_ && phase_ != Phase::failed);
}

bool Device::was_reset_by_another() const {
    return phase_ >= Phase::starting && phase_ != Phase::failed &&
           (hardware_.read(reg::configuration) & configuration::enabled) == 0;
}

bool Device::advance() {
    if (!is_changing()) {
        build_pair();
        return false;
    }
    const u32 status = hardware_.read(reg::status);
    if (status == Hardware::absent) {
        enter(phase_); // That time does not count.
        return false;
    }
    const Ticks time = now(); // Once, so that it cannot fail without having been disabled.
    const bool has_stopped = phase_ == Phase::stopping && finish_stopping(status, time);
    if (phase_ == Phase::stopped && wants_to_run_) {
        start();
    } else if (phase_ == Phase::starting && (status & state::ready) != 0) {
        enter(Phase::counting);
        constexpr u32 last = max_pairs - 2;
        send_own({.opcode = admin::set_features,
                  .word_10 = feature::queue_counts,
                  .word_11 = last << upper_half.shift | last});
    } else if (phase_ == Phase::shutting_down && (status & state::shut_down) != 0) {
        enter(Phase::shut_down);
    } else if (is_changing() && time > deadline_) {
        enter(Phase::failed);
    }
    return has_stopped;
}

// It must not be disabled while it is starting (section 3.1.5).
bool Device::finish_stopping(u32 status, Ticks time) {
    if ((hardware_.read(reg::configuration) & configuration::enabled) != 0) {
        if ((status & (state::ready | state::fatal)) == 0 && time < deadline_) {
            return false;
        }
        hardware_.write(reg::configuration, 0);
        enter(Phase::stopping);
        status = hardware_.read(reg::status);
    }
    if ((status & state::ready) != 0) {
        return false;
    }
    enter(Phase::stopped);
    pairs_.fill({});
    busy_pairs_ = 0;
    has_own_command_ = false;
    return true;
}

void Device::start() {
    clear(admin_pair);
    const auto set = [&](u32 offset, u64 address) {
        hardware_.write(offset, address);
        hardware_.write(offset + 4, address >> 32);
    };
    hardware_.write(reg::admin_sizes, last_admin_submission.place(depth_ - 1) |
                                          last_admin_completion.place(depth_ - 1));
    set(reg::admin_submissions, address_of(submissions(admin_pair)));
    set(reg::admin_completions, address_of(completions(admin_pair)));
    hardware_.write(reg::configuration, configuration::enabled | configuration::usual_entry_sizes);
    mask(std::exchange(masked_, 0));
    enter(Phase::starting);
}

void Device::mask(u32 vectors) {
    if (const u32 more = vectors & ~masked_; more != 0) {
        hardware_.write(reg::set_mask, more);
    }
    if (const u32 fewer = masked_ & ~vectors; fewer != 0) {
        hardware_.write(reg::clear_mask, fewer);
    }
    masked_ = vectors;
}

// One step for one pair. One with another interrupt is first taken down, once it is idle.
[[gnu::noinline]] void Device::build_pair() {
    const u32 idle = wanted_pairs_ & ~busy_pairs_;
    if (idle == 0 || !is_running() || has_own_command_ || !has_room(admin_pair)) {
        return;
    }
    const u16 pair = std::countr_zero(idle);
    Pair& each = pairs_[pair];
    const u32 shape = upper_half.place(depth_ - 1) | pair;
    if (each.built == Pair::Built::nothing) {
        clear(pair);
        const Interrupt interrupt = each.is_mute ? Interrupt{} : each.interrupt;
        send_own({.opcode = admin::create_completions,
                  .first_page = address_of(completions(pair)),
                  .word_10 = shape,
                  .word_11 = u32{interrupt.vector} << upper_half.shift | contiguous |
                             (interrupt.is_enabled ? interrupts_enabled : 0)});
    } else if (each.interrupt != each.wanted || each.built == Pair::Built::remnant) {
        acknowledge(pair);
        send_own({.opcode = each.built == Pair::Built::both ? admin::delete_submissions
                                                            : admin::delete_completions,
                  .word_10 = pair});
    } else if (each.built == Pair::Built::completions) {
        send_own({.opcode = admin::create_submissions,
                  .first_page = address_of(submissions(pair)),
                  .word_10 = shape,
                  .word_11 = u32{pair} << upper_half.shift | contiguous});
    } else {
        wanted_pairs_ &= ~bit(pair);
    }
}

void Device::send_own(Command command) {
    command.id = reserved_id;
    own_command_ = command;
    has_own_command_ = true;
    enter(phase_);
    send(admin_pair, command);
    ring(admin_pair);
}

[[gnu::noinline]] void Device::own_command_ended(const Completion& completion) {
    has_own_command_ = false;
    const u8 opcode = own_command_.opcode;
    const bool succeeded = completion.status() == Status::success;
    if (phase_ == Phase::counting && succeeded) {
        const u64 last =
            std::min(lower_half.get(completion.result), upper_half.get(completion.result));
        pairs_granted_ = std::min<u64>(last + 2, max_pairs);
        enter(Phase::running);
    } else if (phase_ == Phase::counting) {
        enter(Phase::failed);
    } else if (phase_ == Phase::running) {
        const u16 pair = own_command_.word_10;
        Pair& each = pairs_[pair];
        if (!succeeded &&
            (opcode != admin::create_completions || std::exchange(each.is_mute, true))) {
            enter(Phase::failed);
        } else if (succeeded && opcode == admin::create_submissions) {
            each.built = Pair::Built::both;
        } else if (succeeded && opcode == admin::delete_completions) {
            each.built = Pair::Built::nothing;
            each.is_mute = false;
        } else if (succeeded) {
            each.built = opcode == admin::create_completions ? Pair::Built::completions
                                                             : Pair::Built::remnant;
        }
        build_pair();
    }
}

void Device::send(u16 pair, const Command& command) {
    Pair& each = pairs_[pair];
    submissions(pair)[each.tail] = command;
    each.tail = each.tail + 1 != depth_ ? each.tail + 1 : 0;
    ++each.in_flight;
    busy_pairs_ |= bit(pair);
}

void Device::ring(u16 pair) {
    order_accesses();
    hardware_.write(reg::doorbells + 2 * pair * stride_, pairs_[pair].tail);
}

bool Device::take(u16 pair, Completion& completion) {
    Pair& each = pairs_[pair];
    while (each.in_flight != 0) {
        const volatile Completion& entry = completions(pair)[each.head];
        if (((entry.status_and_phase & Completion::phase) != 0) != each.phase) {
            break;
        }
        order_accesses();
        completion = *pointer_to<Completion>(address_of(&entry));
        // The newest stays unacknowledged, and the queue never fills.
        if ((each.head + depth_ - each.acknowledged) % depth_ >= depth_ / 2) {
            set_head(pair, each.head);
        }
        if (++each.head == depth_) {
            each.head = 0;
            each.phase = !each.phase;
        }
        if (--each.in_flight == 0) {
            busy_pairs_ &= ~bit(pair);
        }
        if (completion.id != reserved_id) {
            return true;
        }
        own_command_ended(completion);
    }
    return false;
}

void Device::acknowledge(u16 pair) {
    if (pairs_[pair].acknowledged != pairs_[pair].head) {
        set_head(pair, pairs_[pair].head);
    }
}

void Device::set_head(u16 pair, u16 head) {
    if (phase_ >= Phase::counting && hardware_.is_present()) {
        pairs_[pair].acknowledged = head;
        hardware_.write(reg::doorbells + (2 * pair + 1) * stride_, head);
    }
}

} // namespace uw::disk::nvme
