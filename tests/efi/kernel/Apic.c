/** @file
  The local APIC, in either mode, and waiting.
**/
#include "Kernel.h"

#define REGISTER_SPACING 16

BOOLEAN IsX2Apic(VOID) {
    return (AsmReadMsr64(MSR_IA32_APIC_BASE) & APIC_BASE_X2APIC) != 0;
}

STATIC UINT64 AddressOf(IN UINT32 Offset) {
    return (AsmReadMsr64(MSR_IA32_APIC_BASE) & ~(UINT64)APIC_BASE_FLAGS) + Offset;
}

UINT32 ReadApic(IN UINT32 Offset) {
    return IsX2Apic() ? AsmReadMsr32(X2APIC_MSR_BASE_ADDRESS + Offset / REGISTER_SPACING)
                      : MmioRead32(AddressOf(Offset));
}

VOID WriteApic(IN UINT32 Offset, IN UINT64 Value) {
    if (IsX2Apic()) {
        AsmWriteMsr64(X2APIC_MSR_BASE_ADDRESS + Offset / REGISTER_SPACING, Value);
    } else {
        MmioWrite32(AddressOf(Offset), (UINT32)Value);
    }
}

VOID StartApic(VOID) {
    WriteApic(XAPIC_SPURIOUS_VECTOR_OFFSET, APIC_SOFTWARE_ENABLE | MAX_UINT8);
    WriteApic(XAPIC_LVT_TIMER_OFFSET, APIC_TIMER_DEADLINE | VECTOR_APIC);
    AsmWriteMsr64(MSR_IA32_TSC_DEADLINE, 0); // Bochs keeps a value from the other modes.
}

VOID SendIpi(IN UINT32 Cpu, IN UINT32 Command) {
    if (!IsX2Apic()) {
        WriteApic(XAPIC_ICR_HIGH_OFFSET, Cpu << 24);
    }
    WriteApic(XAPIC_ICR_LOW_OFFSET, (UINT64)Cpu << 32 | Command);
}

VOID Spin(IN UINT64 Ticks) {
    for (CONST UINT64 Start = AsmReadTsc(); AsmReadTsc() - Start < Ticks;) {
        CpuPause();
    }
}

VOID Sleep(IN UINT64 Ticks) {
    CONST UINT64 Deadline = AsmReadTsc() + Ticks;
    AsmWriteMsr64(MSR_IA32_TSC_DEADLINE, Deadline);
    do {
        TRY("sti; hlt; cli");
    } while (AsmReadTsc() < Deadline);
}

STATIC UINT64 mPatience = SECOND;

VOID BePatient(VOID) {
    mPatience = 100 * SECOND;
}

BOOLEAN Reaches(IN CONST volatile UINT64* Counter, IN UINT64 Value) {
    for (CONST UINT64 Start = AsmReadTsc(); *Counter < Value; CpuPause()) {
        if (AsmReadTsc() - Start > mPatience) {
            return FALSE;
        }
    }
    return TRUE;
}
