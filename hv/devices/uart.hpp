// A 16550 as the link. To the guest its registers look like an empty socket.
#pragma once

#include "eventlog/ring.hpp"
#include "hv/base/clock.hpp"
#include "hv/boot.h"
#include "hv/devices/mmio.hpp"
#include "hv/devices/ports.hpp"
#include "hv/host/host_space.hpp"
#include "hv/report/link.hpp"

namespace uw {

class Uart final : public Link, public PortDevice, MmioDevice {
public:
    Uart(const UwUart& place, u32 baud, const Clock& clock);

    // False if memory ran out.
    [[nodiscard]] bool prepare(HostSpace& host_space, Mmio& mmio);

    // What the guest loses. One of the two is empty, or both if the link goes another way.
    Range ports() const { return place_.in_memory != 0 ? Range{} : registers(); }
    Range page() const;

    size_t room() override;
    size_t send(std::span<const u8> bytes) override;
    bool idle() override;
    Received receive(std::span<u8> out) override;
    Ticks time_to_send(size_t bytes) const override { return bytes * byte_time_; }

    Claims claims() const override;
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId cpu, Port port, u32 value) override;

private:
    static constexpr u64 register_count = 8;

    u64 read(CpuId cpu, Range access) override;
    void write(CpuId, Range, u64) override {}

    Range registers() const { return {place_.address, register_count * place_.stride}; }
    u32 get(unsigned number) const;
    void put(std::span<const u8> bytes) const;
    u32 line_status();
    bool wait_for_empty_fifo();
    void empty_receiver();

    const UwUart place_;
    Ticks byte_time_;

    // The FIFO is emptied whenever the status is read, so that it does not overrun while a CPU
    // waits to send.
    std::atomic<bool> listening_{false};
    std::atomic<bool> overrun_{false};
    Spinlock receiver_lock_;
    std::array<u8, 2 * page_size> received_storage_{};
    eventlog::Ring received_{received_storage_};
};

} // namespace uw
