#include "hv/report/reporter.hpp"

namespace uw {
namespace {

constexpr auto alert_names = std::to_array<std::string_view>(
    {"hypervisor-memory", "device-overlap", "sleep-withheld", "untracked-process",
     "reporter-silent", "reporter-flood", "reporter-nonsense", "reporter-rival", "task-list",
     "disk-dma", "store-full", "reset-withheld", "disk-refused", "device-dma", "link-refused",
     "unsupported"});

constexpr u64 alert_burst = 8;

// However fast the link, the guest runs for this long between two visits to it.
constexpr u64 least_pause_microseconds = 20;
constexpr u64 sender_patience_milliseconds = 10;

template <size_t... Index>
auto alert_limits(const Clock& clock, std::index_sequence<Index...>) {
    return std::array{(static_cast<void>(Index), RateLimit{clock.seconds(1), alert_burst})...};
}

} // namespace

Reporter::Reporter(Link& link, const Clock& clock, Doorbells& doorbells, std::span<u8> storage,
                   u64 boot_id, bool lossless)
    : link_(link), clock_(clock), doorbells_(doorbells),
      outbox_(storage.subspan(reply_storage), storage.first(reply_storage), boot_id),
      lossless_(lossless),
      alert_limits_(alert_limits(clock, std::make_index_sequence<alert_names.size()>{})) {}

void Reporter::open(const eventlog::Boot& boot) {
    const Locked locked(lock_);
    opened_ = true;
    outbox_.log.append(stamp(boot_cpu), boot);
    choose_sender(boot_cpu);
}

// CPUs' counters may differ by a little, and event time must never go back.
eventlog::Stamp Reporter::stamp(CpuId cpu) {
    last_time_ = std::max(last_time_, clock_.since_boot(now()));
    last_cpu_ = cpu;
    return {clock_.to_nanoseconds(last_time_), cpu};
}

void Reporter::alert(CpuId cpu, AlertKind kind, std::string_view detail, u64 address) {
    const auto index = static_cast<size_t>(kind);
    if (alert_limits_[index].admit(now())) {
        emit(cpu,
             eventlog::Alert{.kind = alert_names[index], .detail = detail, .address = address});
    }
}

bool Reporter::has_room_for_reply(size_t size) {
    const Locked locked(lock_);
    return outbox_.has_room_for_reply(size);
}

bool Reporter::reply(u64 id, u8 outcome, std::span<const u8> fields) {
    const Locked locked(lock_);
    choose_sender(boot_cpu);
    return outbox_.add_reply(id, outcome, fields);
}

void Reporter::choose_sender(CpuId cpu) {
    if (!sender_) {
        sender_ = cpu;
        sender_due_ = now();
        doorbells_[cpu].post(Request::serve_link);
    }
}

void Reporter::adopt_link(CpuId cpu) {
    const Locked locked(lock_);
    if (sender_ && now() > sender_due_ + clock_.milliseconds(sender_patience_milliseconds)) {
        sender_.reset();
        choose_sender(cpu);
    }
}

size_t Reporter::send_some(CpuId cpu) {
    const size_t room = std::min(link_.room(), outgoing_.size());
    if (room == 0) {
        return 0;
    }
    if (unsent_.empty()) {
        unsent_ = {outgoing_.data(), outbox_.take(stamp(cpu), {outgoing_.data(), room})};
    }
    const size_t size =
        unsent_.empty() ? 0 : link_.send(unsent_.first(std::min(room, unsent_.size())));
    if (size != 0) {
        unsent_ = unsent_.subspan(size);
        bytes_sent_.fetch_add(size, std::memory_order_relaxed);
        stalled_ = false;
    }
    return size;
}

[[gnu::flatten]] Ticks Reporter::serve_link(CpuId cpu) {
    const Locked locked(lock_);
    if (sender_ != cpu) {
        return never;
    }
    const Ticks start = now();
    const size_t sent = send_some(cpu);
    if (has_sent_all()) {
        sender_.reset();
        return never;
    }
    // A link that had no room is partway through its last load, and has room within as long again.
    constexpr size_t retry_bytes = 4;
    sender_due_ = std::max(start + link_.time_to_send(sent != 0 ? sent : retry_bytes),
                           now() + clock_.microseconds(least_pause_microseconds));
    return sender_due_;
}

void Reporter::send_all() {
    send_until([&] { return has_sent_all() && link_.idle(); });
}

void Reporter::drain() {
    const Locked locked(lock_);
    send_all();
}

void Reporter::last_words(CpuId cpu, const eventlog::Panic& panic) {
    const Ticks give_up = now() + clock_.seconds(1);
    while (!lock_.try_lock() && now() < give_up) {
        relax();
    }
    send_until([&] { return outbox_.log.has_room(panic); });
    outbox_.log.append(stamp(cpu), panic);
    send_all();
}

} // namespace uw
