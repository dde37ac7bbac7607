// The guest's clocks that all CPUs share. A kernel checks its clocks against each other, so all of
// them leave out the same pauses. The battery clock does not: it keeps the time of day.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/boot.h"
#include "hv/devices/ports.hpp"
#include "hv/host/host_space.hpp"

namespace uw {

class PlatformTimers final : public PortDevice {
public:
    explicit PlatformTimers(const UwTimers& timers) : timers_(timers) {}

    [[nodiscard]] bool prepare(HostSpace& space, const MemoryMap& map);

    // For a back end that keeps the HPET to itself. Gives where its registers are mapped.
    u64 give_up_hpet() { return std::exchange(hpet_, 0); }

    // In turn, while no CPU runs the guest. `start` gives the length of the pause.
    void stop();
    Ticks start();

    // The length of all pauses that have ended.
    Ticks paused() const { return paused_; }

    // How far the guest's clocks are behind: by those, and by the time that was undone.
    Ticks hidden() const { return hidden_; }

    // While they are stopped. The time in between is left out, as if it had been a pause.
    struct State {
        struct Comparator {
            u32 configuration;
            u64 value;
            u64 message;
            std::optional<u64> period; // Of a periodic one that raises interrupts.
        };

        Ticks ticks = 0;
        u32 acpi_count = 0;
        u32 hpet_configuration = 0;
        u64 hpet_count = 0;
        StaticVector<Comparator, 32> comparators;
    };
    void save(State& state) const;
    void restore(const State& state);

    // ACPI's timer cannot be stopped. It is trapped, but only from the first pause on.
    Claims claims() const override { return {}; }
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId, Port, u32) override { return false; }

private:
    static constexpr u8 acpi_timer_size = 4;

    Range acpi_ports() const {
        return {timers_.acpi_port, timers_.acpi_port != 0 ? acpi_timer_size : u64{0}};
    }
    u32 read_acpi_timer() const;
    volatile u32& hpet(u64 offset) const { return *pointer_to<volatile u32>(hpet_ + offset); }
    u64 read_hpet_pair(u64 offset) const;
    void write_hpet_pair(u64 offset, u64 value) const;
    void write_hpet(const State& state) const;
    u64 measure_period(u64 comparator) const;

    UwTimers timers_;
    u64 hpet_ = 0;               // Where its registers are mapped, if there is one.
    u32 hpet_configuration_ = 0; // As it was before the stop.
    u32 acpi_stopped_at_ = 0;
    u32 acpi_hidden_ = 0;
    Ticks stopped_at_ = 0;
    std::atomic<Ticks> paused_{0};
    std::atomic<Ticks> hidden_{0};
};

} // namespace uw
