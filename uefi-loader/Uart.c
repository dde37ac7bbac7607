/** @file
  Tests and programs the 16550 UART of the link. The hypervisor takes it over as this leaves it.
**/
#include "Loader.h"

#include <Library/IoLib.h>

enum {
    REGISTER_DATA = 0,
    REGISTER_DIVISOR_LOW = 0,
    REGISTER_INTERRUPT_ENABLE = 1,
    REGISTER_DIVISOR_HIGH = 1,
    REGISTER_FIFO = 2,
    REGISTER_LINE_CONTROL = 3,
    REGISTER_MODEM_CONTROL = 4,
    REGISTER_LINE_STATUS = 5,
    REGISTER_SCRATCH = 7,
};

enum {
    // With the highest trigger level. A polled port ignores it, but QEMU's takes that much at once.
    FIFO_ENABLE = BIT7 | BIT6 | BIT0,
    FIFO_CLEAR = BIT2 | BIT1,
    FIFO_IS_ENABLED = BIT7 | BIT6,
    LINE_8N1 = BIT1 | BIT0,
    LINE_DIVISOR_ACCESS = BIT7,
    MODEM_READY = BIT1 | BIT0, // DTR and RTS.
    MODEM_LOOPBACK = BIT4,
    STATUS_FIFO_EMPTY = BIT5,
    STATUS_ALL_SENT = BIT6,
};

#define POLL_MICROSECONDS 10
#define MAX_POLLS 50000

/// A run of bytes that takes this long is timed well enough.
#define TIMED_MILLISECONDS 4
#define TIMED_BYTES 15
#define BITS_PER_BYTE 10 // With the start bit and the stop bit.
#define FIRST_DIVISOR 4
#define DIVISOR_STEP 8
#define CLOCK_TOLERANCE_PERCENT 2

/// The crystals that boards and cards have. A measurement close to one is taken to be it.
STATIC CONST UINT32 mUsualClocks[] = {STANDARD_CLOCK, 3686400,  7372800,   14745600, 18432000,
                                      22118400,       24000000, 29491200,  44236800, 48000000,
                                      58982400,       62500000, 100000000, 125000000};

STATIC UwUart mUart; // Its address is 0 until a UART is found.
STATIC UINT16 mDivisor;

STATIC UINT8 Get(IN CONST UwUart* Uart, IN UINTN Register) {
    CONST UINTN Address = Uart->address + Register * Uart->stride;
    if (!Uart->in_memory) {
        return IoRead8(Address);
    }
    return Uart->stride == sizeof(UINT32) ? (UINT8)MmioRead32(Address) : MmioRead8(Address);
}

STATIC VOID Set(IN CONST UwUart* Uart, IN UINTN Register, IN UINT8 Value) {
    CONST UINTN Address = Uart->address + Register * Uart->stride;
    if (!Uart->in_memory) {
        IoWrite8(Address, Value);
    } else if (Uart->stride == sizeof(UINT32)) {
        MmioWrite32(Address, Value);
    } else {
        MmioWrite8(Address, Value);
    }
}

STATIC BOOLEAN ScratchKeeps(IN CONST UwUart* Uart, IN UINT8 Value) {
    Set(Uart, REGISTER_SCRATCH, Value);
    return Get(Uart, REGISTER_SCRATCH) == Value;
}

BOOLEAN UartAnswers(IN CONST UwUart* Uart) {
    enum { PATTERN = 0x5a };
    CONST UINT8 Before = Get(Uart, REGISTER_SCRATCH);
    CONST BOOLEAN Keeps = ScratchKeeps(Uart, PATTERN) && ScratchKeeps(Uart, (UINT8)~PATTERN);
    Set(Uart, REGISTER_SCRATCH, Before);
    return Keeps;
}

STATIC VOID WaitUntilSent(IN CONST UwUart* Uart) {
    for (UINTN Poll = 0;
         Poll < MAX_POLLS && (Get(Uart, REGISTER_LINE_STATUS) & STATUS_ALL_SENT) == 0; Poll++) {
        gBS->Stall(POLL_MICROSECONDS);
    }
}

/// The caller keeps the firmware's console away, which polls from a timer.
STATIC VOID Program(IN CONST UwUart* Uart, IN UINT16 Divisor, IN UINT8 Modem) {
    Set(Uart, REGISTER_LINE_CONTROL, LINE_DIVISOR_ACCESS);
    Set(Uart, REGISTER_DIVISOR_LOW, (UINT8)Divisor);
    Set(Uart, REGISTER_DIVISOR_HIGH, (UINT8)(Divisor >> 8));
    Set(Uart, REGISTER_LINE_CONTROL, LINE_8N1);
    Set(Uart, REGISTER_INTERRUPT_ENABLE, 0);
    Set(Uart, REGISTER_FIFO, FIFO_ENABLE);
    Set(Uart, REGISTER_MODEM_CONTROL, Modem);
}

/// Returns the time at which the status came, or the deadline.
STATIC UINT64 AwaitStatus(IN CONST UwUart* Uart, IN UINT8 Status, IN UINT64 Deadline) {
    while ((Get(Uart, REGISTER_LINE_STATUS) & Status) == 0 && AsmReadTsc() < Deadline) {
        CpuPause();
    }
    return MIN(AsmReadTsc(), Deadline);
}

/// In ticks, from the moment when the first byte leaves the FIFO. 0 if it takes a second.
STATIC UINT64 TimeBytes(IN CONST UwUart* Uart, IN UINT16 Divisor, IN UINT8 Modem, IN UINT64 TscHz) {
    CONST EFI_TPL Previous = gBS->RaiseTPL(TPL_HIGH_LEVEL);
    CONST UINT64 Deadline = AsmReadTsc() + TscHz;
    Program(Uart, Divisor, Modem);
    Set(Uart, REGISTER_DATA, '\n');
    CONST UINT64 Start = AwaitStatus(Uart, STATUS_FIFO_EMPTY, Deadline);
    for (UINTN Index = 1; Index < TIMED_BYTES; Index++) {
        Set(Uart, REGISTER_DATA, '\n');
    }
    CONST UINT64 End = AwaitStatus(Uart, STATUS_ALL_SENT, Deadline);
    Set(Uart, REGISTER_FIFO, FIFO_ENABLE | FIFO_CLEAR);
    Set(Uart, REGISTER_MODEM_CONTROL, MODEM_READY);
    gBS->RestoreTPL(Previous);
    return End == Deadline ? 0 : End - Start;
}

STATIC UINT32 NearestUsualClock(IN UINT64 Clock) {
    for (UINTN Index = 0; Index < ARRAY_SIZE(mUsualClocks); Index++) {
        CONST UINT64 Usual = mUsualClocks[Index];
        if ((MAX(Usual, Clock) - MIN(Usual, Clock)) * 100 <= Usual * CLOCK_TOLERANCE_PERCENT) {
            return (UINT32)Usual;
        }
    }
    return Clock < STANDARD_CLOCK || Clock > MAX_UINT32 ? 0 : (UINT32)Clock;
}

STATIC UINT32 MeasureClock(IN CONST UwUart* Uart, IN UINT8 Modem, IN UINT64 TscHz) {
    enum { TRIES = 3, MILLISECONDS_PER_SECOND = 1000 };
    CONST UINT64 Enough = MAX(TscHz * TIMED_MILLISECONDS / MILLISECONDS_PER_SECOND, 1);
    WaitUntilSent(Uart);
    for (UINT32 Divisor = FIRST_DIVISOR; Divisor <= MAX_UINT16; Divisor *= DIVISOR_STEP) {
        UINT64 Ticks = MAX_UINT64; // The least, since system management mode may take time.
        for (UINTN Try = 0; Try < TRIES && Ticks >= Enough; Try++) {
            CONST UINT64 Taken = TimeBytes(Uart, (UINT16)Divisor, Modem, TscHz);
            Ticks = MIN(Ticks, Taken);
        }
        if (Ticks == 0) {
            break;
        }
        if (Ticks >= Enough) {
            return NearestUsualClock(TscHz * TIMED_BYTES * BITS_PER_BYTE * CLOCKS_PER_BIT *
                                     Divisor / Ticks);
        }
    }
    return 0;
}

/// Loopback keeps the bytes off the cable, but a UART need not take its time there.
UINT32 UartMeasureClock(IN CONST UwUart* Uart) {
    CONST UINT64 TscHz = MeasureTsc();
    CONST UINT32 Clock = MeasureClock(Uart, MODEM_LOOPBACK, TscHz);
    return Clock != 0 ? Clock : MeasureClock(Uart, MODEM_READY, TscHz);
}

BOOLEAN UartOpen(IN CONST UwUart* Uart, IN UINT16 Divisor) {
    mUart = *Uart;
    mDivisor = Divisor;
    UartProgram();
    return (Get(Uart, REGISTER_FIFO) & FIFO_IS_ENABLED) == FIFO_IS_ENABLED;
}

VOID UartProgram(VOID) {
    if (mUart.address == 0) {
        return;
    }
    WaitUntilSent(&mUart);
    CONST EFI_TPL Previous = gBS->RaiseTPL(TPL_HIGH_LEVEL);
    Program(&mUart, mDivisor, MODEM_READY);
    gBS->RestoreTPL(Previous);
}

VOID UartWrite(IN CONST CHAR8* Text) {
    for (; mUart.address != 0 && *Text != '\0'; Text++) {
        Set(&mUart, REGISTER_DATA, (UINT8)*Text);
        WaitUntilSent(&mUart);
    }
}
