/** @file
  Events whose delivery exits halfway, because it pushes onto a page that the hypervisor watches.
  The upper half of a space's root serves as that stack.
**/
#include "Topics.h"

#define BAD_SELECTOR 0x1230
#define ON_STACK(Code) "xchg rsp, rdi;" HERE Code "; xchg rsp, rdi"

VOID TryDelivery(VOID) {
    CONST UINT64 Root = NewRoot();
    CONST UINT64 Top = Root + EFI_PAGE_SIZE;
    EnterSpace(Root);
    ReportValue("delivery.root", Root);

    ReportTrap("delivery.no-error-code", TRY(ON_STACK("ud2"), .Rdi = Top));
    ReportTrap("delivery.error-code", TRY(ON_STACK("mov ds, ax"), .Rax = BAD_SELECTOR, .Rdi = Top));
    CONST RESULT Fault = TRY(ON_STACK("mov [rsi], al"), .Rsi = UNMAPPED, .Rdi = Top);
    ReportTrap("delivery.page-fault", Fault);
    ReportFlag("delivery.page-fault-keeps-cr2", Fault.Trap.Cr2 == UNMAPPED);
    ReportTrap("delivery.injected-fault", TRY(ON_STACK("rdmsr"), .Rcx = MAX_UINT32, .Rdi = Top));
    ReportTrap("delivery.software-interrupt",
               TRY(ON_STACK("int " TEXT(VECTOR_SOFTWARE) ";" HERE "nop"), .Rdi = Top));
    ReportTrap("delivery.int3", TRY(ON_STACK("int3;" HERE "nop"), .Rdi = Top));
    ReportTrap("delivery.int1", TRY(ON_STACK("int1;" HERE "nop"), .Rdi = Top));
    ReportTrap("delivery.single-step", TRY(SET_TRAP_FLAG ON_STACK("nop"), .Rdi = Top));

    SendIpi(BOOT_CPU, IPI_FIXED | VECTOR_APIC);
    ReportTrap("delivery.interrupt", TRY(ON_STACK("sti; nop;" HERE "cli"), .Rdi = Top));

    // The instruction that it comes before would write just where the delivery does.
    SendIpi(BOOT_CPU, IPI_FIXED | VECTOR_APIC);
    ReportTrap("delivery.interrupt-before-a-store",
               TRY(ON_STACK("sti; nop;" HERE "mov [rsp - 8], rax; cli"), .Rdi = Top));

    CONST UINT64 Nmis = gCpus[BOOT_CPU].Nmis;
    CONST UINT64 Apic = AsmReadMsr64(MSR_IA32_APIC_BASE) & ~(UINT64)APIC_BASE_FLAGS;
    for (UINTN Round = 0; Round < 2; Round++) {
        ReportTrap(Round == 0 ? "delivery.nmi" : "delivery.next-nmi",
                   TRY(ON_STACK("mov [rsi], eax;" HERE "jmp ."), .Rax = IPI_NMI,
                       .Rsi = Apic + XAPIC_ICR_LOW_OFFSET, .Rdi = Top));
    }
    ReportValue("delivery.nmis", gCpus[BOOT_CPU].Nmis - Nmis);

    CONST UINT64 KernelStack = gTask.KernelStack;
    gTask.KernelStack = Top;
    ReportTrap("delivery.from-ring-3", TRY(AS_USER("mov al, [rsi]"), .Rsi = Root));
    gTask.KernelStack = KernelStack;
    EndSpace(Root);
}
