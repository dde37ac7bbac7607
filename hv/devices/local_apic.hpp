// One CPU's local APIC. It belongs to the guest, which may have it in either mode and at any
// address; the hypervisor only borrows it (Intel SDM volume 3, chapter 12).
#pragma once

#include "hv/host/host_space.hpp"
#include "hv/x86/apic.hpp"

namespace uw {

class LocalApic {
public:
    LocalApic(HostSpace& space, CpuId cpu);

    // Makes the page tables for its window, so that `locate` cannot fail later.
    [[nodiscard]] bool prepare();

    // Follows IA32_APIC_BASE. Call it whenever that may have changed.
    void locate();

    using Register = apic::Register;

    // Any CPU may ask whether an IPI's destination names this one.
    bool answers_to(u32 destination, bool is_logical) const;

    bool is_memory_mapped() const { return mode_ == Mode::memory_mapped; }

    // In x2APIC mode the register and the value must be valid.
    u32 read(Register name) const;
    void write(Register name, u64 value);

    void send_nmi(const LocalApic& target);
    void interrupt_self(u8 number) { send_interrupt(id_, number); }

    // What an INIT does to the APIC, which one that causes an exit leaves undone.
    // The first half is quick, so that the CPU is in time for its start-up IPI. The second is for
    // when that has come.
    void reset();
    void finish_reset();

    // Starts a CPU that waits for it. That CPU exits before its first instruction.
    void send_startup(const LocalApic& target);

    // Sends a fixed interrupt as an I/O APIC would, with the low bits of its entry.
    void send_interrupt(u32 destination, u32 entry);

    using Vectors = std::array<u32, 8>;

    struct State {
        u64 base = 0;
        u32 task_priority = 0;
        u32 logical_id = 0;
        u32 logical_format = 0;
        u32 spurious_vector = 0;
        u32 destination = 0;
        std::array<u32, 7> local_vectors{};
        u32 timer_divider = 0;
        u32 timer_count = 0;
        Vectors pending{};
    };

    // Nothing can put an interrupt back in service, so there must be none to `save`.
    bool is_serving() const;
    void save(State& state) const;

    // Takes the mode of `state`, and drops every interrupt that is pending or in service. The other
    // sources of interrupts should be masked by then.
    void silence(const State& state);

    // After `silence`. What was pending is raised again.
    void restore(const State& state);

private:
    enum class Mode : u8 { off, memory_mapped, x2apic };

    void send(u32 destination, u32 command);
    void note_logical_id();
    void move_to(u64 base);
    std::span<const Register> local_vectors() const;
    Vectors read_vectors(Register first) const;
    bool has_any(Register first) const;
    bool wait_until_idle() const;

    HostSpace& space_;
    CpuId cpu_;
    Range window_;
    std::atomic<Mode> mode_{Mode::off};
    std::atomic<u32> id_{0};

    // Right only where every write goes through `write`.
    std::atomic<u32> logical_id_{0};
    std::atomic<bool> is_flat_{true};
};

} // namespace uw
