// Runs the guest, or waits in its place while it is halted or unstarted.
#include "hv/host/panic.hpp"
#include "hv/svm/instructions.hpp"
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/descriptors.hpp"

namespace uw::svm {
namespace {

using x86::Vector;

// The first two as on VT-x (CVE-2015-5307 and CVE-2015-8104). #UD is how Intel's VMCALL arrives.
constexpr u32 always_trapped =
    x86::set_of(Vector::debug, Vector::alignment_check, Vector::invalid_opcode);

// No handler may find the trap flag on its stack, or run on a view.
constexpr u32 trapped_in_a_step =
    always_trapped | x86::repeatable_faults |
    x86::set_of(Vector::breakpoint, Vector::overflow, Vector::double_fault);

} // namespace

Exit SvmVcpu::run() {
    if (shared_.ipis.inbox(id_).take_init()) [[unlikely]] {
        return on_init();
    }
    if (activity_ == Activity::unstarted) [[unlikely]] {
        return wait_for_startup();
    }
    if (const u32 sent = shared_.ipis.inbox(id_).take_nmis(); sent != 0) [[unlikely]] {
        queued_nmis_ += sent;
    }
    if (now() >= deadline_) {
        return exits::Attention{};
    }
    shared_.alarm.set(id_, deadline_);
    return activity_ == Activity::halted ? wait_for_interrupt() : run_guest_once();
}

// False if the entry was called off. An NMI that comes after the test waits, and makes it exit.
bool SvmVcpu::enter(Vmcb& vmcb, x86::Registers& registers) {
    hold_all_interrupts();
    const bool goes_ahead = !entry_cancelled_.load(std::memory_order_relaxed);
    if (goes_ahead) {
        vmcb.rest.rax = registers[x86::Gpr::rax];
        run_guest(&registers, &vmcb, &host_state_);
        registers[x86::Gpr::rax] = vmcb.rest.rax;
        vmcb.control.flush = Flush::nothing;
    }
    allow_all_interrupts();
    entry_cancelled_ = false; // The caller's loop now looks at all that an NMI can stand for.
    return goes_ahead;
}

Exit SvmVcpu::run_guest_once() {
    Control& control = vmcb_.control;
    if (queued_nmis_ != 0) [[unlikely]] {
        offer_nmi();
    }
    begin_step();
    const bool is_step = step_.kind != Step::Kind::none;
    control.intercepts[Control::exceptions_word] =
        is_step ? trapped_in_a_step
                : always_trapped | tracked_faults_ |
                      (tracks_breakpoints_ ? x86::set_of(Vector::breakpoint) : 0);
    control.intercept(Code::software_interrupt, is_step || tracks_breakpoints_);
    control.intercept(Code::write_cr3, tracks_roots_ && !steps_over_root_load_);
    control.intercept(Code::iret, events_.blocks_nmis);
    control.next_rip = vmcb_.core.rip; // What an injected INT pushes.

    const u64 root =
        step_.kind == Step::Kind::delivery ? code_view_.fenced_root() : code_view_.root();
    if (code_view_.take_change() || root != control.nested_root) {
        control.nested_root = root;
        flush_tlb();
    }

    const bool has_run = enter(vmcb_, registers_);
    if (is_step) {
        end_step(has_run);
    }
    return has_run ? decode() : exits::Attention{};
}

// An interrupt stays pending, so the guest takes it in the ordinary way.
Code SvmVcpu::park(bool until_interrupt) {
    x86::Registers unused;
    parking_.core.rflags =
        x86::rflags::always_set | (until_interrupt ? x86::rflags::interrupts : 0);
    if (!enter(parking_, unused)) {
        return Code::nmi;
    }
    const Code code = parking_.control.code;
    if (code < Code::interrupt || code > Code::init) {
        panic("the parking loop failed", static_cast<u32>(code));
    }
    return code;
}

Exit SvmVcpu::wait_for_interrupt() {
    const Code code =
        has_nmi_waiting() ? Code::interrupt : park((rflags() & x86::rflags::interrupts) != 0);
    if (code == Code::init) {
        shared_.ipis.inbox(id_).send_init();
    }
    if (code != Code::interrupt) {
        count(ExitReason::timer);
        return exits::Attention{};
    }
    count(ExitReason::wake);
    set_activity(Activity::running);
    return exits::Woke{};
}

// The alarm may still be aimed here, and then this CPU must pass it on.
Exit SvmVcpu::wait_for_startup() {
    Inbox& inbox = shared_.ipis.inbox(id_);
    u64 address = 0;
    while (!inbox.take_startup(address)) {
        if (!inbox.take_init()) {
            inbox.take_nmis();
            shared_.alarm.set(id_, never);
            park(false);
        }
    }
    vmcb_.segments.cs.selector = address >> x86::segment::real_mode_shift;
    vmcb_.segments.cs.base = address;
    queued_nmis_ = 0;
    set_activity(Activity::running);
    count(ExitReason::startup);
    return exits::Started{};
}

void SvmVcpu::cancel_entry() {
    shared_.alarm.note_nmi(id_);
    entry_cancelled_.store(true, std::memory_order_relaxed);
}

void SvmVcpu::queue_nmi() {
    if (!shared_.alarm.claim_nmi(id_)) {
        ++queued_nmis_;
    }
}

} // namespace uw::svm
