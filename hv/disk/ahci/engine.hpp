// The driver of one real AHCI port, whose list and received frames lie in the hypervisor's memory.
// It is told what is wanted, and `advance` works towards that without ever waiting.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/disk/ahci/format.hpp"
#include "hv/disk/queued/controller.hpp"
#include "hv/disk/queued/transfer.hpp"

namespace uw::disk::ahci {

class Engine {
public:
    static constexpr u64 dma_pages = 1;

    Engine(Hardware& hardware, const Clock& clock, DmaArea& area, u32 port)
        : hardware_(hardware), clock_(clock), page_(area.take(dma_pages)),
          registers_(host::first_port + port * host::port_size) {}

    u32 read(u32 offset) const { return hardware_.read(registers_ + offset); }
    void write(u32 offset, u32 value) const { hardware_.write(registers_ + offset, value); }

    // True once, when a stop or a reset has ended all commands.
    [[nodiscard]] bool advance();
    bool is_changing() const { return phase_ > Phase::running; }
    bool is_running() const { return phase_ == Phase::running; }
    bool is_resetting() const { return wants_reset_ || phase_ > Phase::stopping; }
    bool was_reset_by_another() const;
    bool has_link() const;

    void stop();
    void reset(); // The drive too.

    // False unless the drive can take a command now.
    bool start();

    // The bits of the command register that neither start nor stop anything.
    void configure(u32 bits) const;

    // It must be running. The drive gets the commands at `issue`.
    void load(u32 slot, u16 flags, const Table& start, std::span<u8> table,
              std::span<const Range> regions);
    void issue(u32 slots, bool are_queued) const;
    u32 bytes_moved(u32 slot) const;

    std::span<u8> received() const { return page_.subspan(list_size, received::size); }
    std::span<u8> spare_table() const { return page_.subspan(list_size + received::size); }

private:
    enum class Phase : u8 { foreign, stopped, running, stopping, resetting, linking };

    void enter(Phase phase, u64 milliseconds);
    void change(u32 set, u32 cleared) const;
    bool is_ours() const;
    bool finish_stopping();
    bool is_drive_ready() const;

    Hardware& hardware_;
    const Clock& clock_;
    const std::span<u8> page_;
    const u32 registers_;
    Phase phase_ = Phase::foreign;
    Ticks deadline_ = never;
    bool wants_reset_ = false;
};

} // namespace uw::disk::ahci
