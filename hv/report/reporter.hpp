// Stamps events, queues them and the replies to orders, and feeds the link.
//
// While there is something to send, one CPU is the sender: it comes back on its timer each time
// that the link has room. An idle link costs no exits.
#pragma once

#include "eventlog/outbox.hpp"
#include "hv/base/clock.hpp"
#include "hv/base/rate_limit.hpp"
#include "hv/cpu/doorbells.hpp"
#include "hv/report/link.hpp"

namespace uw {

enum class AlertKind : u8 {
    hypervisor_memory,
    device_overlap,
    sleep_withheld,
    untracked_process,
    reporter_silent,
    reporter_flood,
    reporter_nonsense,
    reporter_rival,
    task_list,
    disk_dma,
    store_full,
    reset_withheld,
    disk_refused,
    device_dma,
    link_refused,
    unsupported,
};

class Reporter {
public:
    // Of the storage. The rest is for events.
    static constexpr size_t reply_storage = 4 * page_size;

    Reporter(Link& link, const Clock& clock, Doorbells& doorbells, std::span<u8> storage,
             u64 boot_id, bool lossless);

    // Starts the log. Events before this are ignored.
    void open(const eventlog::Boot& boot);

    template <class Event>
    void emit(CpuId cpu, const Event& event) {
        const Locked locked(lock_);
        if (opened_) {
            if (lossless_) {
                send_until([&] { return outbox_.log.has_room(event); });
            }
            outbox_.log.append(stamp(cpu), event);
            choose_sender(cpu);
        }
    }

    // For what the guest can cause at will. Each kind is sent a few times a second at most.
    void alert(CpuId cpu, AlertKind kind, std::string_view detail, u64 address = 0);

    // As for eventlog::Outbox. Only the boot CPU replies, so room that it has found stays.
    bool has_room_for_reply(size_t size);
    bool reply(u64 id, u8 outcome, std::span<const u8> fields);

    // Sends what the link can take. Returns when this CPU should call again, which may be `never`.
    Ticks serve_link(CpuId cpu);

    // Makes `cpu` the sender if the sender is overdue, as when the guest has stopped that CPU.
    void adopt_link(CpuId cpu);

    // Waits until everything has left the machine.
    void drain();

    // Like `emit` and `drain`, but works even if a CPU died holding the lock.
    void last_words(CpuId cpu, const eventlog::Panic& panic);

    u64 bytes_sent() const { return bytes_sent_.load(std::memory_order_relaxed); }

private:
    static constexpr size_t alert_kinds = static_cast<size_t>(AlertKind::unsupported) + 1;
    static constexpr size_t max_bytes_at_once = 2048;

    bool has_sent_all() const { return unsent_.empty() && outbox_.empty(); }
    eventlog::Stamp stamp(CpuId cpu);
    void choose_sender(CpuId cpu);
    size_t send_some(CpuId cpu);
    void send_all();

    // Gives up on a link that takes nothing for a second, so that a dead port cannot hang the
    // machine, and does not wait again until the link has moved.
    template <class Done>
    void send_until(Done done) {
        Ticks progress = now();
        while (!done()) {
            if (send_some(last_cpu_) != 0) {
                progress = now();
            } else if (stalled_ || now() - progress > clock_.seconds(1)) {
                stalled_ = true;
                return;
            }
        }
    }

    Spinlock lock_;
    Link& link_;
    const Clock& clock_;
    Doorbells& doorbells_;
    eventlog::Outbox outbox_;
    bool lossless_;
    bool opened_ = false;
    bool stalled_ = false;
    Ticks last_time_ = 0;
    CpuId last_cpu_ = boot_cpu;
    std::optional<CpuId> sender_;
    Ticks sender_due_ = 0;
    std::atomic<u64> bytes_sent_{0};
    std::array<RateLimit, alert_kinds> alert_limits_;
    std::span<const u8> unsent_; // The end of `outgoing_`, which the link has yet to take.
    std::array<u8, max_bytes_at_once> outgoing_{};
};

} // namespace uw
