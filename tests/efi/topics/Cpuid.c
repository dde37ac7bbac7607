/** @file
  What CPUID says, and whether the instructions that it offers run.
**/
#include "Topics.h"

#define HYPERVISOR_LEAF 0x40000000
#define NEXT_HYPERVISOR_LEAF 0x40000100 // Where Linux looks for a second hypervisor.
#define X87_AND_SSE 3
#define PROCESSOR_ID 0x1234

enum { EAX, EBX, ECX, EDX, REGISTERS };

typedef struct {
    UINT32 Leaf, Subleaf, Register, Mask;
} FEATURE;

STATIC CONST FEATURE mMonitor = {CPUID_VERSION_INFO, 0, ECX, BIT3};
STATIC CONST FEATURE mOsXsave = {CPUID_VERSION_INFO, 0, ECX, BIT27};
STATIC CONST FEATURE mInvpcid = {CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0, EBX, BIT10};
STATIC CONST FEATURE mKeys = {CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0, ECX, BIT3};
STATIC CONST FEATURE mOsKeys = {CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0, ECX, BIT4};
STATIC CONST FEATURE mUserWait = {CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0, ECX, BIT5};
STATIC CONST FEATURE mRdpid = {CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0, ECX, BIT22};
STATIC CONST FEATURE mXsaves = {CPUID_EXTENDED_STATE, 1, EAX, BIT3};
STATIC CONST FEATURE mRdtscp = {CPUID_EXTENDED_CPU_SIG, 0, EDX, BIT27};

STATIC UINT32 Read(IN FEATURE Feature) {
    UINT32 Out[REGISTERS];
    AsmCpuidEx(Feature.Leaf, Feature.Subleaf, &Out[EAX], &Out[EBX], &Out[ECX], &Out[EDX]);
    return Out[Feature.Register] & Feature.Mask;
}

STATIC VOID ReportLeaf(IN UINT32 Leaf, IN UINT32 Subleaf) {
    STATIC CONST CHAR8* CONST Names[] = {"eax", "ebx", "ecx", "edx"};
    for (UINT32 Register = 0; Register < REGISTERS; Register++) {
        Report("leaf.%x.%x.%a 0x%x", Leaf, Subleaf, Names[Register],
               Read((FEATURE){Leaf, Subleaf, Register, MAX_UINT32}));
    }
}

VOID ReportSignature(VOID) {
    UINT32 Text[REGISTERS] = {0};
    AsmCpuid(HYPERVISOR_LEAF, NULL, &Text[0], &Text[1], &Text[2]);
    ReportFlag("cpuid.names-underwatch", AsciiStrCmp((CHAR8*)Text, "Underwatch") == 0);
}

STATIC VOID ReportMirror(IN CONST CHAR8* Name, IN UINT64 Cr4Bit, IN FEATURE Mirror) {
    CONST UINT64 Cr4 = AsmReadCr4();
    AsmWriteCr4(Cr4 | Cr4Bit);
    CONST BOOLEAN On = Read(Mirror) != 0;
    AsmWriteCr4(Cr4 & ~Cr4Bit);
    ReportFlag(Name, On && Read(Mirror) == 0);
    AsmWriteCr4(Cr4);
}

VOID TryCpuid(VOID) {
    ReportSignature();
    ReportLeaf(HYPERVISOR_LEAF, 0);
    ReportLeaf(HYPERVISOR_LEAF + 1, 0);
    ReportLeaf(NEXT_HYPERVISOR_LEAF, 0);
    ReportLeaf(CPUID_SIGNATURE, 0);
    ReportLeaf(CPUID_VERSION_INFO, 0);
    ReportLeaf(CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 0);
    ReportLeaf(CPUID_STRUCTURED_EXTENDED_FEATURE_FLAGS, 1);
    ReportLeaf(CPUID_EXTENDED_TOPOLOGY, 1);
    ReportLeaf(CPUID_EXTENDED_STATE, 0);
    ReportLeaf(CPUID_EXTENDED_STATE, 1);
    ReportLeaf(CPUID_EXTENDED_CPU_SIG, 0);
    ReportLeaf(CPUID_VIR_PHY_ADDRESS_SIZE, 0);

    CONST RESULT Wide = TRY("cpuid", .Rax = BIT63, .Rbx = BIT63, .Rcx = BIT63, .Rdx = BIT63);
    ReportValue("cpuid.upper-halves", (Wide.Rax | Wide.Rbx | Wide.Rcx | Wide.Rdx) >> 32);
    ReportMirror("cpuid.osxsave-follows-cr4", CR4_XSAVE, mOsXsave);
    if (Read(mKeys) != 0) {
        ReportMirror("cpuid.ospke-follows-cr4", CR4_PROTECTION_KEYS, mOsKeys);
    } else {
        Report("cpuid.ospke-follows-cr4 absent");
    }
}

#define RUN_IF(Feature, Name, ...)                                                                 \
    (Read(Feature) != 0 ? ReportTrap("runs." Name, TRY(__VA_ARGS__))                               \
                        : Report("runs." Name " absent"))

// A compacted area that holds no state. Intel SDM, volume 1, section 13.8.2.
STATIC VOID RestoreInitialState(VOID) {
    enum { XCOMP_BV = 520 / sizeof(UINT64), ROUNDING_DOWN = 0x3f80 };
    UINT64* Area = NewPages(1);
    Area[XCOMP_BV] = BIT63 | X87_AND_SSE;
    UINT32 Mxcsr = ROUNDING_DOWN;
    ReportValue("xrstors.initial-mxcsr",
                TRY("ldmxcsr [rsi]; xrstors [rdi]; stmxcsr [rsi]; mov eax, [rsi]",
                    .Rsi = (UINT64)&Mxcsr, .Rdi = (UINT64)Area, .Rax = X87_AND_SSE)
                    .Rax);
}

STATIC VOID RunOffered(VOID) {
    CONST UINT64 Area = (UINT64)NewPages(1);
    AsmWriteMsr64(MSR_IA32_TSC_AUX, PROCESSOR_ID);
    RUN_IF(mRdtscp, "rdtscp", "rdtscp");
    ReportValue("rdtscp.processor", TRY("rdtscp").Rcx);
    RUN_IF(mRdpid, "rdpid", "rdpid rax");
    RUN_IF(mInvpcid, "invpcid", "invpcid rax, [rsi]", .Rsi = Area);
    RUN_IF(mXsaves, "xsaves", "xsaves [rdi]; xrstors [rdi]", .Rdi = Area, .Rax = X87_AND_SSE);
    if (Read(mXsaves) != 0) {
        RestoreInitialState();
    }
    RUN_IF(mUserWait, "tpause", "tpause ecx");
    RUN_IF(mUserWait, "umwait", "umonitor rsi; umwait ecx", .Rsi = Area);
    RUN_IF(mMonitor, "monitor", "monitor", .Rax = Area);

    // An INVD that really dropped the caches would show only on hardware.
    ReportTrap("runs.invd", TRY("wbinvd; invd"));
}

STATIC RESULT TryXsetbv(IN UINT64 Register, IN UINT64 Value) {
    return TRY("xsetbv", .Rcx = Register, PAIR(Value));
}

STATIC VOID SetXcr0(VOID) {
    enum { SSE_ALONE = 2, AVX_WITHOUT_SSE = 5 };
    ReportTrap("xsetbv.valid", TryXsetbv(0, X87_AND_SSE));
    ReportTrap("xsetbv.without-x87", TryXsetbv(0, SSE_ALONE));
    ReportTrap("xsetbv.avx-without-sse", TryXsetbv(0, AVX_WITHOUT_SSE));
    ReportTrap("xsetbv.reserved-bit", TryXsetbv(0, X87_AND_SSE | BIT63));
    ReportTrap("xsetbv.unknown-register", TryXsetbv(1, X87_AND_SSE));
    CONST UINT64 Root = NewRoot();
    EnterSpace(Root);
    ReportTrap("xsetbv.in-ring-3", TRY(AS_USER("xsetbv"), .Rax = 1));
    ReportTrap("invd.in-ring-3", TRY(AS_USER("invd")));
    EndSpace(Root);
    ReportValue("xsetbv.reads-back", TRY("xgetbv").Rax);
}

#define RUN_VMX(Name, Operands) ReportTrap("vmx." Name, TRY(Name " " Operands, .Rsi = gKernelRoot))

VOID TryInstructions(VOID) {
    AsmWriteCr4(AsmReadCr4() & ~CR4_XSAVE);
    ReportTrap("xsetbv.without-osxsave", TryXsetbv(0, X87_AND_SSE));
    AsmWriteCr4(AsmReadCr4() | CR4_XSAVE);
    SetXcr0();
    RunOffered();

    RUN_VMX("vmxon", "[rsi]");
    RUN_VMX("vmxoff", "");
    RUN_VMX("vmclear", "[rsi]");
    RUN_VMX("vmptrld", "[rsi]");
    RUN_VMX("vmptrst", "[rsi]");
    RUN_VMX("vmread", "rax, rbx");
    RUN_VMX("vmwrite", "rax, rbx");
    RUN_VMX("vmlaunch", "");
    RUN_VMX("vmresume", "");
    RUN_VMX("invept", "rax, [rsi]");
    RUN_VMX("invvpid", "rax, [rsi]");
    RUN_VMX("vmfunc", "");
    RUN_VMX("vmcall", "");
    RUN_VMX("getsec", "");
}
