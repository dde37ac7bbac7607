// A vCPU on VT-x. Its functions are in launch.cpp, exits.cpp, events.cpp, control_registers.cpp,
// guards.cpp, registers.cpp, state.cpp and vmx_vcpu.cpp.
#pragma once

#include "hv/base/bitmap.hpp"
#include "hv/cpu/vcpu.hpp"
#include "hv/vmx/bits.hpp"
#include "hv/vmx/instructions.hpp"
#include "hv/vmx/vmcs.hpp"

namespace uw::vmx {

using PortBitmap = Bitmap<2 * page_size>;

class VmxVcpu final : public Vcpu {
public:
    VmxVcpu(GuestMemory& memory, const CpuidPolicy& cpuid, u64 ept_root, const PortBitmap& ports);

    Refusal launch(const Caller& caller, const HostCpu& host) override;
    Exit run() override;

    void cancel_entry() override;
    void queue_nmi() override;

    void track_roots(bool on) override { control::primary.put_bits(primary::cr3_load_exits, on); }
    void track_idle(bool on) override { control::primary.put_bits(primary::hlt_exits, on); }
    void track_breakpoints(bool on) override;
    void track_faults(u32 vectors) override;
    void guard_controls(bool on) override;
    void set_quiet_roots(const QuietRoots& roots) override;
    void trap_msr(x86::Msr msr, Access access) override;

    void step_once() override;
    void end_single_step() override;
    bool is_halted() const override { return guest::activity.read() == ActivityState::halted; }
    void wake() override { set_activity(Activity::running); }

    void save(State& state) const override;
    void restore(const State& state) override;
    void unstart() override { on_init(); }

    u64 read_register(orders::Register name) const override;
    bool write_register(orders::Register name, u64 value) override;
    u64 cr0() const override;
    u64 cr4() const override;
    u64 rflags() const override { return guest::rflags.read(); }
    unsigned privilege() const override;
    Paging paging() const override;
    Instruction next_instruction() const override;
    Virtual instruction_pointer() const override { return {guest::rip.read()}; }
    u64 system_call_msr(x86::Msr msr) const override;
    x86::TablePointer interrupt_table() const override;
    void set_interrupt_table(x86::TablePointer table) override;
    void set_tsc_offset(u64 offset) override { control::tsc_offset.write(offset); }

    void skip_instruction() override;
    void skip_bytes(unsigned length) override;
    bool is_access_plain() const override;
    void prepare_refetch() override { guest::rflags.set_bits(x86::rflags::resume); }
    void deliver_breakpoint() override;
    void deliver_fault(const exits::Fault& fault) override;
    void raise(x86::Vector vector, u32 error_code = 0) override;

    void invalidate_second_level() override { invept(ept_pointer_); }
    void run_on(u64 view_root) override;
    void step_on(u64 view_root) override;
    void leave_view() override;

    // For the commonest exits, before RBP and R12 to R15 are saved. True sends the guest back in.
    bool answer_at_once();

private:
    // Tags are private to a CPU, so all can use the same one.
    static constexpr u16 vpid = 1;

    struct alignas(page_size) Region {
        u32 revision;
    };

    void write_controls();

    bool wind_timer(Ticks deadline) const;
    bool is_entry_cancelled() const;
    bool may_go_on() const;
    Exit decode(Reason reason);
    Exit on_exception_or_nmi();
    Exit on_fault(u32 description);
    bool answer_port_at_once();
    Exit on_port();
    Exit on_ept_violation();
    Exit on_xsetbv();
    Exit on_halt();
    Exit on_init();
    Exit on_sipi();

    Exit on_control_register();
    static bool write_cr0(u64 value);
    bool load_cr3(u64 value);
    bool load_pae_top_entries(u64 cr3);

    static std::optional<u32> msr_bit(x86::Msr msr, Access access);
    std::optional<exits::ControlWrite> guarded_register(u64 target, u64 value) const;
    Exit on_msr_write();
    static Exit on_table_access(Reason reason);

    Exit on_cancelled_entry();
    void on_nmi_window();
    void inject(u32 description, u32 error_code = 0);
    void repeat_interrupted_event();
    void reflect_debug_exception(u32 description);
    void finish_unusual_instruction(u64 next);

    void update_stepping();
    bool needs_shadow() const;
    bool shadow_traced_step();
    void unshadow_traced_step();
    void set_activity(Activity activity);
    static bool in_64_bit_mode();

    GuestMemory& memory_;
    const CpuidPolicy& cpuid_;
    const PortBitmap& ports_;
    u64 ept_pointer_;
    u64 cr3_reserved_ = 0;
    unsigned timer_shift_ = 0;
    unsigned cr3_slots_ = 0;
    Scope cr3_flush_ = Scope::one_context;
    bool has_cet_fields_ = false;
    bool guards_controls_ = false;
    bool steps_on_view_ = false;
    bool single_step_ = false;
    bool stepping_ = false; // For either reason.

    // Shared with the NMI handler.
    std::atomic<bool> entry_cancelled_{false};
    Ticks answers_until_ = 0; // For `answer_at_once`: the deadline, unless it halts or steps.
    std::atomic<u32> queued_nmis_{0};

    Region vmxon_region_{};
    Region vmcs_{};
    Bitmap<page_size> msr_bitmap_;
};

} // namespace uw::vmx
