// The seam between the hypervisor and a vendor's virtualization extensions. Each vCPU stays on one
// physical CPU, and once launched only that CPU calls it, unless a comment says otherwise.
#pragma once

#include "eventlog/orders.hpp"
#include "hv/boot.h"
#include "hv/cpu/busy_clock.hpp"
#include "hv/cpu/exit.hpp"
#include "hv/memory/guest_memory.hpp"
#include "hv/memory/watched_step.hpp"
#include "hv/x86/cpuid.hpp"
#include "hv/x86/registers.hpp"

namespace uw {

class CpuidPolicy;
class HostCpu;
class Hypervisor;

// Null for success; see UwRefusal.
using Refusal = const char*;

// The loader, as it will be when its call to `launch` returns. The guest starts from there.
struct Caller {
    x86::Registers registers;
    u64 rip;
    u64 rflags;
};

// CR3 operands that a CPU may load without an exit. A back end may ignore them.
using QuietRoots = StaticVector<u64, 4>;

struct Instruction {
    Virtual address; // With the code segment's base.
    unsigned bits;   // Of the mode that it runs in: 16, 32 or 64.
};

// Serves port accesses that wait for nothing and concern nobody else. A disk request makes twenty.
class QuickPorts {
public:
    // Reads or writes the low bytes of RAX. False leaves the access to the ordinary way.
    virtual bool answer_at_once(exits::PortAccess access, u64& rax) = 0;

protected:
    ~QuickPorts() = default;
};

class Vcpu : public Stepper {
public:
    enum class Activity : u8 {
        running,
        halted,    // It runs nothing without an exit first. Sure to be known with `track_idle`.
        unstarted, // It waits for a start-up IPI, and nothing else can make it exit.
    };

    // All that the back end keeps of the guest, between two exits.
    struct State {
        x86::Registers registers;
        Activity activity = Activity::unstarted;
        std::array<u64, 72> own{};
    };

    // Turns the calling CPU into the guest, and continues at `host.main`. Returns only to refuse.
    virtual Refusal launch(const Caller& caller, const HostCpu& host) = 0;

    // CPUID never comes back from here. It always exits, programs run it dozens of times as they
    // start, and it has no effect on anything else, so the back end asks the policy and goes on.
    virtual Exit run() = 0;

    // The same goes for what these answer. Call it before the launch.
    void offer_ports_to(QuickPorts& ports) { quick_ports_ = &ports; }

    // `run` returns by this time at the latest, even if the guest is halted or has interrupts off.
    // It must be less than 2^32 ticks away.
    void exit_by(Ticks deadline) { deadline_ = deadline; }

    // These two may interrupt any other call, since the NMI handler uses them.
    virtual void cancel_entry() = 0; // The current or next `run` returns at once.
    virtual void queue_nmi() = 0;    // The guest gets it as soon as it can take one.

    // Exits that cost nothing until they are asked for.
    virtual void track_roots(bool on) = 0;
    virtual void track_idle(bool on) = 0;
    virtual void track_breakpoints(bool on) = 0;
    virtual void track_faults(u32 vectors) = 0; // Any of x86::repeatable_faults.
    virtual void
    guard_controls(bool on) = 0; // CR0.WP, CR4's protections, IDTR, system calls' MSRs.
    virtual void set_quiet_roots(const QuietRoots& roots) = 0;
    virtual void trap_msr(x86::Msr msr, Access access) = 0;

    // The next entry runs one instruction, with interrupts held off, or delivers one event. Ask
    // again after any exit that came first.
    virtual void step_once() = 0;
    virtual void end_single_step() = 0;

    // Unlike `activity`, these know of a halt without `track_idle`. Waking ends it with no
    // interrupt.
    virtual bool is_halted() const = 0;
    virtual void wake() = 0;

    virtual void save(State& state) const = 0;
    virtual void restore(const State& state) = 0;

    // As an INIT does.
    virtual void unstart() = 0;

    // Without RSP, which the processor keeps elsewhere.
    x86::Registers& registers() { return registers_; }

    // Any but the TSC, which is GuestTime's.
    virtual u64 read_register(orders::Register name) const = 0;

    // False for a register or a value that could keep the guest from being entered.
    [[nodiscard]] virtual bool write_register(orders::Register name, u64 value) = 0;

    virtual u64 cr0() const = 0;
    virtual u64 cr4() const = 0;
    virtual u64 rflags() const = 0;
    virtual unsigned privilege() const = 0;
    virtual Paging paging() const = 0;
    virtual Instruction next_instruction() const = 0;
    virtual u64 system_call_msr(x86::Msr msr) const = 0;
    virtual x86::TablePointer interrupt_table() const = 0;
    virtual void set_interrupt_table(x86::TablePointer table) = 0;
    virtual void set_tsc_offset(u64 offset) = 0;

    // Ends the instruction that exited, as the processor would have.
    virtual void skip_instruction() = 0;

    // The same for an instruction that an INT3 covers.
    virtual void skip_bytes(unsigned length) = 0;

    // After a memory fault: is the access known to be the instruction's own, and not that of an
    // event's delivery, and to concern no debug register?
    virtual bool is_access_plain() const { return false; }

    // The instruction has passed the guest's debug registers, which are not to stop it again.
    virtual void prepare_refetch() = 0;

    // Lets an INT3 that exited have its effect in the guest.
    virtual void deliver_breakpoint() = 0;
    virtual void deliver_fault(const exits::Fault& fault) = 0;

    // Makes the instruction fault instead.
    virtual void raise(x86::Vector vector, u32 error_code = 0) = 0;

    Activity activity() const { return activity_; }

    // Time in a pause is not busy time.
    void stop_busy_clock(Ticks now) { busy_clock_.stop(now); }
    void restart_busy_clock(Ticks now) {
        if (activity_ == Activity::running) {
            busy_clock_.start(now);
        }
    }

    // Any CPU may read these two.
    const BusyClock& busy_clock() const { return busy_clock_; }
    u64 exit_count(size_t reason) const { return exit_counts_[reason]; }

protected:
    ~Vcpu() = default;

    void count(ExitReason reason) {
        // In one instruction, so that another CPU reads a whole value.
        asm("incq %0" : "+m"(exit_counts_[static_cast<size_t>(reason)]));
    }

    bool may_write(orders::Register name, u64 value) const; // The rule of `write_register`.
    void reset_general_and_debug_registers();               // As an INIT does; not DR6 and DR7.

    x86::Registers registers_;
    QuickPorts* quick_ports_ = nullptr;
    Ticks deadline_ = 0;
    Activity activity_ = Activity::running;
    BusyClock busy_clock_;

private:
    std::array<volatile u64, exit_reason_names.size()> exit_counts_{};
};

class Backend {
public:
    using Features = StaticVector<x86::Feature, 8>;

    // Can the calling CPU run the hypervisor?
    virtual Refusal check_cpu() const = 0;

    // Has the machine the devices that the back end needs?
    virtual Refusal check_machine(const UwBootInfo&) const { return nullptr; }

    // The rest is for machines that passed those checks.
    virtual const SecondLevelFormat& second_level() const = 0;
    virtual Features withheld_features() const = 0; // Those that would raise #UD in a guest.
    virtual u64 vcpu_size() const = 0;
    virtual u64 shared_size(u32 /*cpus*/) const { return 0; } // What `attach` takes of the pool.

    // Takes those devices, before the first vCPU is made. False if memory ran out.
    [[nodiscard]] virtual bool attach(Hypervisor&) { return true; }

    virtual Vcpu* make_vcpu(CpuId id, PagePool& pool, GuestMemory& memory, const CpuidPolicy& cpuid,
                            u64 second_level_root) = 0;

    // For all CPUs.
    virtual void trap_port(u16 port) = 0;

    // Whether its vCPUs can run behind a Fence.
    virtual bool has_fences() const { return false; }

    // Starts a CPU at address 0, if that takes more than a start-up IPI from the APIC.
    virtual bool emulate_startup(CpuId) { return false; }

protected:
    ~Backend() = default;
};

// The back end for this machine's processors.
Backend& backend();

} // namespace uw
