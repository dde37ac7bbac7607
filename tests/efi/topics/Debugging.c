/** @file
  The end of an instruction that the hypervisor carries out, and the exceptions that it intercepts.
**/
#include "Topics.h"

#define STEP(Name, Code, ...)                                                                      \
    ReportTrap("step." Name, TRY(SET_TRAP_FLAG Code ";" HERE "nop; nop", __VA_ARGS__))

#define AFTER_STI(Name, Code, ...)                                                                 \
    SendIpi(BOOT_CPU, IPI_FIXED | VECTOR_APIC);                                                    \
    ReportTrap("sti-shadow." Name, TRY("sti;" Code ";" HERE "nop; nop; cli", __VA_ARGS__))

VOID TrySkipping(VOID) {
    CONST UINT64 Buffer = (UINT64)NewPages(1);
    CONST UINT64 Root = NewRoot();
    AsmWriteCr4(AsmReadCr4() | CR4_XSAVE);
    STEP("cpuid", "cpuid", .Rax = 0);
    STEP("prefixed-cpuid", ".byte 0x66, 0x2e, 0x48; cpuid", .Rax = 0);
    STEP("rdmsr", "rdmsr", .Rcx = MSR_IA32_MTRR_DEF_TYPE);
    STEP("wrmsr", "wrmsr", .Rcx = MSR_IA32_APIC_BASE, PAIR(AsmReadMsr64(MSR_IA32_APIC_BASE)));
    STEP("xsetbv", "xsetbv", .Rax = 1);
    STEP("invd", "invd", .Rax = 0);
    STEP("in", "in eax, dx", .Rdx = PCI_ADDRESS_PORT);
    STEP("ins", "insd", .Rdx = PCI_ADDRESS_PORT, .Rdi = Buffer);
    STEP("mov-cr3", "mov cr3, rax", .Rax = gKernelRoot);
    STEP("mov-cr0", "mov cr0, rax", .Rax = AsmReadCr0() ^ CR0_NUMERIC_ERROR);
    STEP("mov-ss-then-cpuid", "mov ss, si; cpuid", .Rsi = KERNEL_DATA);
    AsmWriteCr0(AsmReadCr0() | CR0_NUMERIC_ERROR);

    CONST RESULT Round =
        TRY(SET_TRAP_FLAG HERE "rep insd", .Rcx = 3, .Rdx = PCI_ADDRESS_PORT, .Rdi = Buffer);
    ReportTrap("step.one-round-of-rep-ins", Round);
    ReportValue("step.rounds-left", Round.Rcx);

    AFTER_STI("cpuid", "cpuid", .Rax = 0);
    AFTER_STI("rdmsr", "rdmsr", .Rcx = MSR_IA32_MTRR_DEF_TYPE);
    AFTER_STI("mov-cr3", "mov cr3, rax", .Rax = gKernelRoot);
    AFTER_STI("hlt", "hlt", .Rax = 0);

    EnterSpace(Root);
    STEP("watched-write", "mov [rdi], rax", .Rdi = SpareEntryOf(Root));
    STEP("mov-ss-then-watched-write", "mov ss, si; mov [rdi], rax", .Rsi = KERNEL_DATA,
         .Rdi = SpareEntryOf(Root));
    AFTER_STI("watched-write", "mov [rdi], rax", .Rdi = SpareEntryOf(Root));

    // Unlike those, these are not emulated.
    STEP("watched-change", "and [rdi], rax", .Rdi = SpareEntryOf(Root));
    STEP("mov-ss-then-watched-change", "mov ss, si; and [rdi], rax", .Rsi = KERNEL_DATA,
         .Rdi = SpareEntryOf(Root));
    AFTER_STI("watched-change", "and [rdi], rax", .Rdi = SpareEntryOf(Root));
    EndSpace(Root);
}

#define BREAK_AT_HERE "lea r8, [rip + 8f]; mov dr0, r8; mov dr7, rsi;"

STATIC RESULT WriteUnderBreakpoint(IN UINT64 Address) {
    return TRY("mov dr1, rdi; mov dr7, rsi; cpuid; mov qword ptr [rdi], 0;" HERE "nop",
               .Rsi = DR7_WRITE_AT_DR1, .Rdi = Address);
}

VOID TryDebugging(VOID) {
    UINT64 Variable = 0;
    ReportTrap("debug.instruction", TRY(BREAK_AT_HERE HERE "nop", .Rsi = DR7_EXECUTE_AT_DR0));
    ReportTrap("debug.instruction-after-an-exit",
               TRY(BREAK_AT_HERE "cpuid;" HERE "nop", .Rsi = DR7_EXECUTE_AT_DR0));
    // IRET with RF set passes one instruction's breakpoint, and must not pass the next one's.
    ReportTrap("debug.instruction-after-a-resumed-exit",
               TRY(BREAK_AT_HERE "mov r8, rsp; push 0; push r8; push rdi; push rbx;"
                                 "lea r8, [rip + 7f]; push r8; iretq; 7: cpuid;" HERE "nop",
                   .Rsi = DR7_EXECUTE_AT_DR0, .Rdi = FLAG_RESUME | FLAG_ALWAYS_SET,
                   .Rbx = KERNEL_CODE));
    ReportTrap("debug.data", WriteUnderBreakpoint((UINT64)&Variable));
    ReportTrap("debug.general-detect",
               TRY("mov dr7, rsi;" HERE "mov rax, dr0", .Rsi = DR7_GENERAL_DETECT));
    ReportTrap("debug.int1", TRY("int1;" HERE "nop"));

    CONST RESULT Kept = TRY("mov dr0, rdi; mov dr7, rsi; cpuid; mov rdi, dr0; mov rsi, dr7",
                            .Rdi = UNMAPPED, .Rsi = DR7_AT_RESET | DR7_EXECUTE_AT_DR0);
    AsmWriteDr7(DR7_AT_RESET);
    ReportFlag("debug.registers-outlast-an-exit",
               Kept.Rdi == UNMAPPED && Kept.Rsi == (DR7_AT_RESET | DR7_EXECUTE_AT_DR0));

    CONST UINT64 Root = NewRoot();
    EnterSpace(Root);
    ReportTrap("debug.data-in-a-watched-page", WriteUnderBreakpoint(SpareEntryOf(Root)));
    AsmWriteCr0(AsmReadCr0() | CR0_ALIGNMENT_MASK);
    ReportTrap("alignment.misaligned", TRY(AS_USER(SET_ALIGNMENT_CHECK HERE "mov eax, [rsp + 1]")));
    ReportTrap("alignment.aligned", TRY(AS_USER(SET_ALIGNMENT_CHECK "mov eax, [rsp]")));
    EndSpace(Root);
}
