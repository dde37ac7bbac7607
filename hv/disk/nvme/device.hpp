// The driver of the real NVMe controller. All its queues come in pairs, and lie in the hypervisor's
// memory. It is told what is wanted, and `advance` works towards that without ever waiting.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/disk/nvme/format.hpp"
#include "hv/disk/queued/controller.hpp"
#include "hv/disk/queued/transfer.hpp"

namespace uw::disk::nvme {

struct Interrupt {
    u16 vector = 0;
    bool is_enabled = false;

    bool operator==(const Interrupt&) const = default;
};

class Device {
public:
    static constexpr u16 admin_pair = 0;
    static constexpr size_t max_pairs = 18;
    static constexpr u64 dma_pages = 2 * max_pairs;
    static constexpr u16 reserved_id = 0x7fff; // Of its own commands.

    Device(Hardware& hardware, const Clock& clock, DmaArea& area);

    u64 capabilities() const { return capabilities_; }
    bool is_usable() const;
    u32 doorbell_stride() const { return stride_; }
    size_t pairs() const { return pairs_granted_; } // Once it has run.

    // True once, when a reset has ended all commands.
    [[nodiscard]] bool advance();
    bool is_changing() const;

    void reset();

    // Each is true once it is so. `open` implies `run`, and either undoes a shutdown.
    bool run();
    bool open(u16 pair, Interrupt interrupt);
    bool shut_down(u32 how);

    bool is_running() const { return phase_ == Phase::running && hardware_.is_present(); }
    bool has_failed() const { return phase_ == Phase::failed; }
    bool was_reset_by_another() const;

    // For pins and plain MSI.
    void mask(u32 vectors);

    // The pair must be open. The device sees the commands at `ring`.
    bool has_room(u16 pair) const { return pairs_[pair].in_flight < depth_ - 1; }
    void send(u16 pair, const Command& command);
    void ring(u16 pair);

    bool take(u16 pair, Completion& completion);
    u32 busy_pairs() const { return busy_pairs_; }

    // Until then, the device keeps up its interrupt for what was taken.
    void acknowledge(u16 pair);

private:
    enum class Phase : u8 {
        foreign, // As the firmware left it.
        stopping,
        stopped,
        starting,
        counting, // It is asked how many queues it has.
        running,
        shutting_down,
        shut_down,
        failed,
    };

    struct Pair {
        enum class Built : u8 { nothing, completions, both, remnant };

        Built built = Built::nothing;
        Interrupt interrupt;
        Interrupt wanted;
        bool is_mute = false; // The device has refused its interrupt.
        bool phase = true;
        u16 tail = 0;
        u16 head = 0;
        u16 acknowledged = 0;
        u16 in_flight = 0;
    };

    Command* submissions(u16 pair) const;
    const volatile Completion* completions(u16 pair) const;
    void clear(u16 pair);
    void set_head(u16 pair, u16 head);
    void enter(Phase phase);
    bool finish_stopping(u32 status, Ticks time);
    void start();
    void build_pair();
    void send_own(Command command);
    void own_command_ended(const Completion& completion);

    Hardware& hardware_;
    const Clock& clock_;
    const std::span<u8> memory_;
    const u64 capabilities_;
    const u32 stride_;
    const u16 depth_;
    Phase phase_ = Phase::foreign;
    Ticks deadline_ = never;
    bool wants_to_run_ = false;
    u32 masked_ = 0;
    size_t pairs_granted_ = 0;
    u32 wanted_pairs_ = 0; // Which are not yet as wanted.
    u32 busy_pairs_ = 0;
    bool has_own_command_ = false;
    Command own_command_;
    std::array<Pair, max_pairs> pairs_{};
};

} // namespace uw::disk::nvme
