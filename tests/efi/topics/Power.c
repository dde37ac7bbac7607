/** @file
  Sleep, and the ways to reset.
**/
#include "Topics.h"

VOID TrySuspend(VOID) {
    IoWrite16(PM1_STATUS_PORT, PM1_WAKE_STATUS);
    IoWrite16(PM1_CONTROL_PORT, PM1_SUSPEND);
    ReportFlag("suspend.wakes", (IoRead16(PM1_STATUS_PORT) & PM1_WAKE_STATUS) != 0);
    IoWrite16(PM1_STATUS_PORT, PM1_WAKE_STATUS);
    ReportFlag("suspend.status-clears", (IoRead16(PM1_STATUS_PORT) & PM1_WAKE_STATUS) == 0);
    ReportSignature();
}

VOID ResetByChipset(VOID) {
    IoWrite8(RESET_PORT, RESET_HARD);
}

VOID ResetByKeyboard(VOID) {
    IoWrite8(KEYBOARD_COMMAND_PORT, KEYBOARD_PULSE_RESET);
}

VOID ResetByKeyboardOutput(VOID) {
    IoWrite8(KEYBOARD_COMMAND_PORT, KEYBOARD_WRITE_OUTPUT);
    IoWrite8(KEYBOARD_DATA_PORT, KEYBOARD_OUTPUT_A20); // The reset line is active low.
}

VOID ResetBySystemPort(VOID) {
    IoOr8(SYSTEM_CONTROL_PORT, SYSTEM_FAST_RESET);
}

/// The argument is a port below one that resets.
STATIC VOID ResetByWideWrite(VOID) {
    CONST UINTN Port = AsciiStrHexToUintn(gArgument);
    CONST UINT8 Value = Port + 1 == KEYBOARD_COMMAND_PORT ? KEYBOARD_PULSE_RESET
                        : Port + 1 == RESET_PORT          ? RESET_HARD
                                                          : SYSTEM_FAST_RESET | BIT1;
    __asm__ volatile("out dx, ax" : : "a"(Value << 8), "d"(Port));
}

VOID ResetByTripleFault(VOID) {
    AsmWriteIdtr(&(IA32_DESCRIPTOR){0});
    CpuBreakpoint();
}

/// The mark is still in the hypervisor's queue when the machine is told to go.
STATIC VOID ResetAfterLastWords(IN WORK Reset) {
    StartOtherCpu(LoopOnCpuid, MILLISECOND);
    Report("end yes");
    Mark("last words");
    Reset();
    CpuDeadLoop();
}

VOID TryReset(VOID) {
    ResetAfterLastWords(ResetByChipset);
}

VOID TryKeyboardReset(VOID) {
    ResetAfterLastWords(ResetByKeyboard);
}

VOID TryKeyboardOutputReset(VOID) {
    ResetAfterLastWords(ResetByKeyboardOutput);
}

VOID TrySystemPortReset(VOID) {
    ResetAfterLastWords(ResetBySystemPort);
}

VOID TryWideReset(VOID) {
    ResetAfterLastWords(ResetByWideWrite);
}

VOID TryTripleFault(VOID) {
    ResetAfterLastWords(ResetByTripleFault);
}
