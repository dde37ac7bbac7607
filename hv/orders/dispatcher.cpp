#include "hv/orders/dispatcher.hpp"

namespace uw {
namespace {

constexpr u64 default_lease_seconds = 5;
constexpr u64 longest_lease_milliseconds = 10'000'000'000; // So that its ticks fit in 64 bits.

// The port is polled for this long after each byte, and each time that its FIFO may be half full.
// A fast port tends to have flow control, so it is polled that often only once it has overrun.
constexpr u64 attention_milliseconds = 500;
constexpr size_t half_a_fifo = 8;
constexpr u64 relaxed_poll_microseconds = 500;
constexpr u64 shortest_poll_microseconds = 20;

// How long a job may keep the CPU, and how long a running guest then gets it.
constexpr u64 slice_microseconds = 400;
constexpr u64 gap_microseconds = 200;

constexpr size_t room_for_two_parts = Order::max_size + 64;

} // namespace

Dispatcher::Dispatcher(Link& link, Reporter& reporter, const Clock& clock, Recipient& recipient,
                       u64 boot_id)
    : link_(link), reporter_(reporter), clock_(clock), recipient_(recipient),
      boot_(static_cast<u32>(boot_id)),
      poll_interval_(
          std::max(link.time_to_send(half_a_fifo), clock.microseconds(relaxed_poll_microseconds))),
      lease_(clock.seconds(default_lease_seconds)) {}

void Dispatcher::set_lease(u64 milliseconds) {
    constexpr u64 a_second = 1000;
    milliseconds = std::min(milliseconds, longest_lease_milliseconds);
    lease_ = milliseconds == 0 ? clock_.seconds(default_lease_seconds)
                               : clock_.seconds(milliseconds / a_second) +
                                     clock_.milliseconds(milliseconds % a_second);
}

Ticks Dispatcher::serve() {
    const bool heard = listen();
    if (now() > lease_end_) {
        lease_end_ = never;
        if (outcome_ == Outcome::busy && !job_->can_advance()) {
            outcome_ = Outcome::not_paused; // Such as a step that never ended.
        }
        recipient_.release("lease");
    }
    work();
    return next_visit(heard);
}

bool Dispatcher::listen() {
    using Result = eventlog::FrameReader::Result;
    std::array<u8, 256> bytes; // NOLINT: filled below, and too hot to clear.
    const auto [size, overrun] = link_.receive(bytes);
    if (size == 0 && !overrun) {
        return false;
    }
    if (overrun && now() < attentive_until_) {
        poll_interval_ = link_.time_to_send(half_a_fifo);
    }
    attentive_until_ = now() + clock_.milliseconds(attention_milliseconds);
    counts_.bytes += size;

    bool ask_again = overrun;
    for (const u8 byte : std::span{bytes}.first(size)) {
        if (const Result result = frames_.add(byte); result == Result::intact) {
            accept(frames_.body());
            ask_again = overrun;
        } else if (result == Result::damaged) {
            ++counts_.damaged;
            ask_again = true;
        }
    }
    if (ask_again) {
        send_bare(0, Outcome::again);
    }
    return true;
}

void Dispatcher::accept(std::span<const u8> frame) {
    eventlog::FieldReader fields(frame);
    const u64 boot = fields.number();
    const u64 id = fields.number();
    const u64 type = fields.number();
    if (fields.failed() || id == 0) {
        return; // Line noise can pass a CRC.
    }
    if (boot != boot_ && type != orders::Hello::type_id) {
        send_bare(id, Outcome::other_boot);
        return;
    }
    if (id == id_) {
        ++counts_.repeated;
        if (outcome_ == Outcome::busy) {
            send_bare(id, Outcome::busy);
        }
    } else {
        ++counts_.orders;
        id_ = id;
        type_ = type;
        fields_ = fields;
        spelled_ = {};
        outcome_ = recipient_.obey(*this);
    }
    answer_owed_ = true;
    lease_end_ = now() + lease_;
}

void Dispatcher::work() {
    const Ticks slice_end = now() + clock_.microseconds(slice_microseconds);
    while (outcome_ == Outcome::busy && job_->can_advance() && now() < slice_end &&
           reporter_.has_room_for_reply(room_for_two_parts)) {
        outcome_ = job_->advance(*this);
    }
    if (outcome_ != Outcome::busy && answer_owed_) {
        answer_owed_ = !send_spelled(outcome_);
    }
}

Ticks Dispatcher::next_visit(bool heard) {
    const Ticks shortest = clock_.microseconds(shortest_poll_microseconds);
    Ticks wait = poll_interval_;
    if (heard && frames_.within_frame()) {
        wait = link_.time_to_send(half_a_fifo) / 2;
    } else if (answer_owed_) {
        wait = recipient_.is_paused() ? 0 : std::min(wait, clock_.microseconds(gap_microseconds));
    } else if (now() > attentive_until_) {
        return never;
    }
    return now() + std::max(wait, shortest);
}

// The host's next order is likely to follow each answer.
bool Dispatcher::send_spelled(Outcome outcome) {
    attentive_until_ = now() + clock_.milliseconds(attention_milliseconds);
    return reporter_.reply(id_, static_cast<u8>(outcome), spelled_);
}

// If there is no room for it, the host's timeout serves instead.
void Dispatcher::send_bare(u64 id, Outcome outcome) {
    reporter_.reply(id, static_cast<u8>(outcome), {});
}

} // namespace uw
