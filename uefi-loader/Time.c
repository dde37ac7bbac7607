/** @file
  Measures the time-stamp counter, and reads the date.
**/
#include "Loader.h"

#include <Library/UefiRuntimeServicesTableLib.h>

#define MICROSECONDS_PER_SECOND 1000000
#define SHORT_STALL 2000
#define LONG_STALL 22000

STATIC UINT64 TimeStall(IN UINTN Microseconds) {
    CONST EFI_TPL Previous = gBS->RaiseTPL(TPL_HIGH_LEVEL);
    CONST UINT64 Start = AsmReadTsc();
    gBS->Stall(Microseconds);
    CONST UINT64 Ticks = AsmReadTsc() - Start;
    gBS->RestoreTPL(Previous);
    return Ticks;
}

STATIC BOOLEAN IsLeapYear(IN UINTN Year) {
    return Year % 4 == 0 && (Year % 100 != 0 || Year % 400 == 0);
}

/// The clock is taken for UTC, as Linux keeps it.
STATIC UINT64 UnixTime(VOID) {
    STATIC CONST UINT16 DaysBefore[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
    enum { EPOCH = 1970, FEBRUARY = 2 };
    EFI_TIME Now;
    if (EFI_ERROR(gRT->GetTime(&Now, NULL)) || Now.Year < EPOCH || Now.Month < 1 ||
        Now.Month > ARRAY_SIZE(DaysBefore)) {
        return 0;
    }
    UINT64 Days = DaysBefore[Now.Month - 1] + (Now.Month > FEBRUARY && IsLeapYear(Now.Year));
    for (UINTN Year = EPOCH; Year < Now.Year; Year++) {
        Days += 365 + IsLeapYear(Year);
    }
    return (((Days + Now.Day - 1) * 24 + Now.Hour) * 60 + Now.Minute) * 60 + Now.Second;
}

UINT64 MeasureTsc(VOID) {
    // Taking the difference removes what a stall costs beyond its length.
    CONST UINT64 Short = TimeStall(SHORT_STALL);
    CONST UINT64 Long = TimeStall(LONG_STALL);
    return Long <= Short ? 0
                         : (Long - Short) * MICROSECONDS_PER_SECOND / (LONG_STALL - SHORT_STALL);
}

REFUSAL DescribeTime(IN OUT UwBootInfo* Info) {
    Info->tsc_hz = MeasureTsc();
    if (Info->tsc_hz == 0) {
        return "the time-stamp counter cannot be measured: update the firmware";
    }
    Info->unix_time = UnixTime();
    return NULL;
}
