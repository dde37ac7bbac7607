// A vCPU on AMD-V. Its functions are in launch.cpp, entry.cpp, exits.cpp, events.cpp, steps.cpp,
// msrs.cpp, state.cpp and svm_vcpu.cpp.
#pragma once

#include "hv/base/bitmap.hpp"
#include "hv/emulate/decoder.hpp"
#include "hv/svm/alarm.hpp"
#include "hv/svm/code_view.hpp"
#include "hv/svm/ipis.hpp"
#include "hv/svm/vmcb.hpp"

namespace uw::svm {

using PortBitmap = Bitmap<3 * page_size>;

// What all vCPUs have in common.
struct Shared {
    Shared(Hypervisor& hypervisor, u64 hpet, const Clock& clock, std::span<Alarm::Sleeper> sleepers,
           std::span<Inbox> inboxes, const PortBitmap& trapped_ports)
        : alarm(hpet, clock, sleepers), ipis(hypervisor, inboxes), ports(trapped_ports) {}

    Alarm alarm;
    Ipis ipis;
    const PortBitmap& ports;
};

class SvmVcpu final : public Vcpu {
public:
    SvmVcpu(CpuId id, Shared& shared, GuestMemory& memory, const CpuidPolicy& cpuid, u64 root);

    Refusal launch(const Caller& caller, const HostCpu& host) override;
    Exit run() override;

    void cancel_entry() override;
    void queue_nmi() override;

    void track_roots(bool on) override { tracks_roots_ = on; }
    void track_idle(bool) override {} // Every halt exits.
    void track_breakpoints(bool on) override { tracks_breakpoints_ = on; }
    void track_faults(u32 vectors) override { tracked_faults_ = vectors & x86::repeatable_faults; }
    void guard_controls(bool on) override;
    void set_quiet_roots(const QuietRoots& roots) override { quiet_roots_ = roots; }
    void trap_msr(x86::Msr msr, Access access) override { set_msr_trap(msr, access, true); }

    void step_once() override { single_step_ = true; }
    void end_single_step() override { single_step_ = false; }
    bool is_halted() const override { return activity_ == Activity::halted; }
    void wake() override;

    void save(State& state) const override;
    void restore(const State& state) override;
    void unstart() override;

    u64 read_register(orders::Register name) const override;
    bool write_register(orders::Register name, u64 value) override;
    u64 cr0() const override { return vmcb_.core.cr0; }
    u64 cr4() const override { return vmcb_.core.cr4; }
    u64 rflags() const override { return vmcb_.core.rflags; }
    unsigned privilege() const override { return vmcb_.segments.privilege; }
    Paging paging() const override;
    Instruction next_instruction() const override;
    Virtual instruction_pointer() const override { return {vmcb_.core.rip}; }
    u64 system_call_msr(x86::Msr msr) const override;
    x86::TablePointer interrupt_table() const override;
    void set_interrupt_table(x86::TablePointer table) override;
    void set_tsc_offset(u64 offset) override { vmcb_.control.tsc_offset = offset; }

    void skip_instruction() override { skip_bytes(instruction_length()); }
    void skip_bytes(unsigned length) override;
    void prepare_refetch() override { vmcb_.core.rflags |= x86::rflags::resume; }
    void deliver_breakpoint() override { deliver_software_interrupt(x86::Vector::breakpoint, 1); }
    void deliver_fault(const exits::Fault& fault) override;
    void raise(x86::Vector vector, u32 error_code = 0) override;

    void invalidate_second_level() override { run_on(code_view_.base()); }
    void run_on(u64 view_root) override;
    void confine_to(Physical place) override;
    void step_on(u64 view_root) override;
    void leave_view() override;

private:
    // What the processor does not keep for us about events on their way to the guest.
    struct Events {
        bool blocks_nmis = false;
        u64 nmi_return = never;  // The IRET that has yet to end that block.
        u64 software_length = 0; // Of the INT instruction whose event is being injected.
    };

    // The entry under way, if it is a step, and what was changed for it. No other code sees the
    // changes, since they are undone at the exit.
    struct Step {
        enum class Kind : u8 { none, instruction, delivery };

        Kind kind = Kind::none;
        bool is_done = false;
        ZydisMnemonic mnemonic = ZYDIS_MNEMONIC_INVALID;
        u64 trap_flag = 0;
        u64 dr6 = 0;
        u64 flags_source = 0; // Where a system call or its return takes the trap flag from.
        u64 debug_causes = 0; // Of the #DB that ended it, as far as they are the guest's own.
    };

    void write_controls();
    void write_guest_state(const Caller& caller);
    void write_host_state(const HostCpu& host);
    void trap_own_msrs();

    bool enter(Vmcb& vmcb, x86::Registers& registers);
    Exit run_guest_once();
    Code park(bool until_interrupt);
    Exit wait_for_interrupt();
    Exit wait_for_startup();

    Exit decode();
    Exit on_port();
    bool may_enter(Physical page) const;
    Exit on_nested_fault();
    Exit on_cr3_write();
    Exit on_guarded_write(exits::ControlWrite::Target target, u64 old_value, u64 guarded);
    Exit on_invalid_state();
    Exit on_init();
    bool decode_moved_value(u64& value) const;
    Virtual string_operand(const Decoded& decoded, bool is_output) const;
    unsigned instruction_length() const;

    void set_msr_trap(x86::Msr msr, Access access, bool on);
    Exit on_msr_read();
    Exit on_msr_write();
    Exit finish_msr_access(bool is_valid);
    bool write_efer(u64 value);

    Exit on_exception(x86::Vector vector);
    Exit on_fault(x86::Vector vector);
    Exit on_debug_exception();
    Exit on_software_interrupt();
    void inject(Event event);
    void inject_debug_exception(u64 causes);
    void deliver_software_interrupt(x86::Vector vector, unsigned length);
    void repeat_interrupted_event();
    bool has_nmi_waiting() const { return queued_nmis_ != 0 && !events_.blocks_nmis; }
    void offer_nmi();

    void begin_step();
    void begin_instruction_step();
    void end_step(bool has_run);
    void restore_trap_flag();
    void clear_pushed_trap_flag();
    Exit finish_step();

    void set_activity(Activity activity);
    void flush_tlb() { vmcb_.control.flush = flush_; }
    bool in_64_bit_mode() const;

    CpuId id_;
    Shared& shared_;
    GuestMemory& memory_;
    const CpuidPolicy& cpuid_;
    u64 shared_root_;
    u64 cr3_reserved_ = 0;
    Flush flush_ = Flush::everything;
    bool has_next_rip_ = false;

    bool tracks_roots_ = false;
    bool tracks_breakpoints_ = false;
    bool guards_controls_ = false;
    u32 tracked_faults_ = 0;
    QuietRoots quiet_roots_;

    // The reasons for a step, besides events.
    bool steps_on_view_ = false;
    bool single_step_ = false;
    bool steps_over_root_load_ = false;
    bool repeats_step_ = false; // The last step on this view did one round of a string instruction.
    Step step_;
    Events events_;

    // Shared with the NMI handler.
    std::atomic<bool> entry_cancelled_{false};
    std::atomic<u32> queued_nmis_{0};

    Vmcb vmcb_{};
    Vmcb parking_{};
    Vmcb host_state_{};
    Vmcb host_save_area_{}; // The processor's own.
    Bitmap<2 * page_size> msr_bitmap_;
    CodeView code_view_;
    std::optional<Physical> only_entrance_;
};

} // namespace uw::svm
