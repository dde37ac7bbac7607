/** @file
  The guest's clock, which it may set, and the hypervisor's, which it may not.
**/
#include "Topics.h"

#define JUMP (1000 * SECOND)
#define WAIT (50 * MILLISECOND)
#define SLACK MILLISECOND
#define LONG_SLEEP (SECOND * 60 * 73) // A 32-bit count of microseconds wraps within 72 minutes.

STATIC BOOLEAN IsJustPast(IN UINT64 Value, IN UINT64 Least) {
    return Value - Least < SLACK;
}

STATIC BOOLEAN WakesAt(IN UINT64 Time) {
    return TRY("sti; hlt; cli").Trap.Vector == VECTOR_APIC && IsJustPast(AsmReadTsc(), Time);
}

STATIC VOID CheckDeadline(IN CONST CHAR8* Name) {
    CONST UINT64 Deadline = AsmReadTsc() + WAIT;
    AsmWriteMsr64(MSR_IA32_TSC_DEADLINE, Deadline);
    ReportFlag(Name, AsmReadMsr64(MSR_IA32_TSC_DEADLINE) == Deadline && WakesAt(Deadline) &&
                         AsmReadMsr64(MSR_IA32_TSC_DEADLINE) == 0);
}

VOID TryTime(VOID) {
    CONST UINT64 Adjust = AsmReadMsr64(MSR_IA32_TSC_ADJUST);
    Mark("clock as it was");
    CheckDeadline("tsc.deadline");

    CONST UINT64 Later = AsmReadTsc() + JUMP;
    AsmWriteMsr64(MSR_IA32_TIME_STAMP_COUNTER, Later);
    ReportFlag("tsc.moves-forward",
               IsJustPast(AsmReadTsc(), Later) &&
                   IsJustPast(AsmReadMsr64(MSR_IA32_TIME_STAMP_COUNTER), Later));
    ReportFlag("tsc.adjust-follows", IsJustPast(Adjust + JUMP, AsmReadMsr64(MSR_IA32_TSC_ADJUST)));
    Mark("clock forward");
    CheckDeadline("tsc.deadline-after-moving-forward");

    AsmWriteMsr64(MSR_IA32_TIME_STAMP_COUNTER, 0);
    ReportFlag("tsc.moves-back", IsJustPast(AsmReadTsc(), 0));
    Mark("clock back");
    CheckDeadline("tsc.deadline-after-moving-back");

    AsmWriteMsr64(MSR_IA32_TIME_STAMP_COUNTER, -(3 * WAIT));
    Mark("clock at its end");
    CheckDeadline("tsc.deadline-before-the-wrap");
    Spin(3 * WAIT);
    ReportFlag("tsc.wraps", AsmReadTsc() < 2 * WAIT);
    CheckDeadline("tsc.deadline-after-the-wrap");

    CONST UINT64 Before = AsmReadTsc();
    AsmWriteMsr64(MSR_IA32_TSC_DEADLINE, Before + JUMP + WAIT);
    AsmWriteMsr64(MSR_IA32_TSC_ADJUST, AsmReadMsr64(MSR_IA32_TSC_ADJUST) + JUMP);
    ReportFlag("tsc.follows-adjust", IsJustPast(AsmReadTsc(), Before + JUMP));
    ReportFlag("tsc.armed-deadline-follows", WakesAt(Before + JUMP + WAIT));

    AsmWriteMsr64(MSR_IA32_TSC_ADJUST, Adjust);
    Mark("clock restored");
}

VOID TryLongSleep(VOID) {
    CONST UINT64 Root = NewRoot();
    EnterSpace(Root);
    Mark("asleep");
    Sleep(LONG_SLEEP);
    Mark("awake");
    EndSpace(Root);
}
