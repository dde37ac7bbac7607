// AMD has no preemption timer. So the hypervisor takes the HPET from the guest, and has it send an
// NMI to the CPU whose deadline is first. That CPU then sets it for the next.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/devices/mmio.hpp"

namespace uw::svm {

class Alarm final : public MmioDevice {
public:
    struct Sleeper {
        u32 apic_id = 0;
        std::atomic<Ticks> deadline{never};

        // Until then, one NMI that nobody else claims is taken for a late one of ours.
        std::atomic<Ticks> stray_until{0};
    };

    // With the HPET at its physical address. It changes nothing.
    static Refusal check(u64 registers);

    Alarm(u64 registers, const Clock& clock, std::span<Sleeper> sleepers)
        : registers_(registers), clock_(clock), sleepers_(sleepers) {}

    Sleeper& sleeper(CpuId cpu) { return sleepers_[cpu]; }

    // Before each entry. The NMI comes at that time, or a little later.
    void set(CpuId cpu, Ticks deadline) {
        if (sleepers_[cpu].deadline.exchange(deadline) != deadline || aim_ == 0) {
            update();
        }
    }

    // For the NMI handler: the first if nobody else claims the NMI, and then the second anyway.
    bool claim_nmi(CpuId cpu);
    void note_nmi(CpuId cpu);

    // The guest finds no HPET.
    u64 read(CpuId, Range) override { return 0; }
    void write(CpuId, Range, u64) override {}

private:
    volatile u32& hpet(u64 offset) const { return *pointer_to<volatile u32>(registers_ + offset); }

    void update();
    void call_off(u64 aim);
    void start(CpuId cpu, Ticks deadline);
    bool spend(CpuId cpu);

    u64 registers_;
    const Clock& clock_;
    std::span<Sleeper> sleepers_;
    Spinlock lock_;
    std::atomic<u64> aim_{0}; // The CPU and the count, or 0 once the NMI has come.
    Ticks due_ = 0;
    u64 nanoseconds_to_counts_ = 0; // In fixed point.
};

} // namespace uw::svm
