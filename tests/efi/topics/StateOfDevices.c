/** @file
  The devices that all CPUs share.
**/
#include "Pci.h"
#include "State.h"

// Intel's 82093AA data sheet.
#define IO_APIC_INDEX 0xfec00000
#define IO_APIC_WINDOW (IO_APIC_INDEX + 0x10)
#define IO_APIC_ENTRY(Pin) (0x10 + 2 * (Pin))
#define ENTRY_NMI 0x400
#define ENTRY_BY_LEVEL BIT15
#define ENTRY_MASKED BIT16
#define TO_CPU(Cpu) ((UINT64)(Cpu) << 56)
#define PIT_PIN 2
#define HPET_PIN 20

// IA-PC HPET specification 1.0a.
#define HPET 0xfed00000
#define HPET_FEMTOSECONDS (HPET + 0x04)
#define HPET_CONFIGURATION (HPET + 0x10)
#define HPET_COUNTER (HPET + 0xf0)
#define HPET_TIMER(Index) (HPET + 0x100 + 0x20 * (Index))
#define HPET_COMPARATOR(Index) (HPET_TIMER(Index) + 8)
#define HPET_ENABLE BIT0
#define TIMER_INTERRUPTS BIT2
#define TIMER_PERIODIC BIT3
#define TIMER_SET_VALUE BIT6
#define TIMER_TO_PIN(Pin) ((Pin) << 9)

#define PIC_SLAVE_LEVELS_PORT 0x4d1
#define PIT_COUNTER_PORT 0x40
#define PIT_MODE_PORT 0x43
#define PIT_PERIODIC 0x34
#define PM_TIMER_HZ 3579545
#define PM_TIMER_BITS 24

#define UART_INTERRUPTS 1
#define UART_FIFOS 2
#define UART_FIFOS_ARE_ON (BIT6 | BIT7)

STATIC CONST struct {
    CONST CHAR8* Name;
    UINT32 Pin;
    UINT64 Values[VARIANTS];
} mEntries[] = {
    {"io-apic-isa", 5, {VECTOR_ISA, ENTRY_MASKED | TO_CPU(OTHER_CPU) | 0x66}},
    {"io-apic-masked", 17, {ENTRY_MASKED | ENTRY_BY_LEVEL | TO_CPU(OTHER_CPU) | 0x67, 0x68}},
    {"io-apic-level", 23, {ENTRY_BY_LEVEL | TO_CPU(OTHER_CPU) | 0x69, ENTRY_MASKED | 0x6a}},
    {"io-apic-pit", PIT_PIN, {ENTRY_MASKED | 0x6b, ENTRY_MASKED | 0x6c}},
    {"io-apic-hpet-0", HPET_PIN, {VECTOR_HPET_PERIODIC, 0x6d}},
    {"io-apic-hpet-1", HPET_PIN + 1, {VECTOR_HPET_ONCE, 0x6e}},
};

/// No line that is unmasked here has a device, and the console's own is masked.
STATIC CONST struct {
    CONST CHAR8* Name;
    UINT16 Port;
    UINT8 Values[VARIANTS];
} mPorts[] = {
    {"pic-master-mask", PIC_MASTER_MASK_PORT, {0xdf, 0x7f}},
    {"pic-slave-mask", PIC_SLAVE_MASK_PORT, {0xfb, 0xf7}},
    {"pic-levels", PIC_SLAVE_LEVELS_PORT, {0x04, 0x08}},
    {"com-line", CONSOLE_PORT + UART_LINE_CONTROL, {0x07, 0x1b}},
    {"com-interrupts", CONSOLE_PORT + UART_INTERRUPTS, {0x05, 0x08}},
    {"com-modem", CONSOLE_PORT + UART_MODEM_CONTROL, {0x0b, 0x01}},
    {"com-scratch", CONSOLE_PORT + UART_SCRATCH, {0x5a, 0xc3}},
};

STATIC VOID WriteEntry(IN UINT32 Pin, IN UINT64 Entry) {
    MmioWrite32(IO_APIC_INDEX, IO_APIC_ENTRY(Pin) + 1);
    MmioWrite32(IO_APIC_WINDOW, Entry >> 32);
    MmioWrite32(IO_APIC_INDEX, IO_APIC_ENTRY(Pin));
    MmioWrite32(IO_APIC_WINDOW, (UINT32)Entry);
}

STATIC UINT64 ReadEntry(IN UINT32 Pin) {
    MmioWrite32(IO_APIC_INDEX, IO_APIC_ENTRY(Pin) + 1);
    CONST UINT64 High = MmioRead32(IO_APIC_WINDOW);
    MmioWrite32(IO_APIC_INDEX, IO_APIC_ENTRY(Pin));
    return High << 32 | MmioRead32(IO_APIC_WINDOW);
}

STATIC UINT64 HpetPerMicrosecond(VOID) {
    return 1000000000 / MmioRead32(HPET_FEMTOSECONDS);
}

/// By the time given, one timer has fired once and the other twice.
STATIC VOID SetHpet(IN VARIANT Variant, IN UINT64 Ticks) {
    CONST UINT64 Start = Variant == KEPT ? BIT36 : BIT37;
    CONST UINT64 Wait = Ticks / TICKS_PER_MICROSECOND * HpetPerMicrosecond();
    CONST UINT32 Route = TIMER_INTERRUPTS | TIMER_TO_PIN(HPET_PIN + Variant);
    MmioWrite32(HPET_CONFIGURATION, 0);
    MmioWrite64(HPET_COUNTER, Start);
    MmioWrite32(HPET_TIMER(0), Route | TIMER_PERIODIC | TIMER_SET_VALUE);
    MmioWrite64(HPET_COMPARATOR(0), Start + Wait / 10 * 6);
    MmioWrite64(HPET_COMPARATOR(0), Wait / 10 * 3);
    MmioWrite32(HPET_TIMER(1), Route ^ TIMER_TO_PIN(1));
    MmioWrite64(HPET_COMPARATOR(1), Start + Wait / 10 * 8);
    MmioWrite32(HPET_CONFIGURATION, HPET_ENABLE);
}

VOID SetDeviceState(IN VARIANT Variant, IN UINT64 TimerTicks) {
    IoWrite8(CONSOLE_PORT + UART_LINE_CONTROL, UART_DIVISOR_ACCESS);
    IoWrite8(CONSOLE_PORT, 1 + Variant);
    IoWrite8(CONSOLE_PORT + UART_LINE_CONTROL, UART_8N1);
    IoWrite8(CONSOLE_PORT + UART_FIFOS, Variant == KEPT);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mPorts); Index++) {
        IoWrite8(mPorts[Index].Port, mPorts[Index].Values[Variant]);
    }
    SetHpet(Variant, TimerTicks);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mEntries); Index++) {
        WriteEntry(mEntries[Index].Pin, mEntries[Index].Values[Variant]);
    }
    MmioWrite32(IO_APIC_INDEX, IO_APIC_ENTRY(7 + Variant));

    IoWrite32(SelectIde(IDE_BAR), Variant == KEPT ? 0xd100 : 0xd200);
    if (Variant == KEPT) {
        BeginDiskRead();
    } else {
        SpoilDisk();
        IoWrite16(SelectIde(PCI_COMMAND), PCI_DECODE_PORTS);
    }
    SelectIde(Variant == KEPT ? 0x08 : 0x0c);
}

VOID SurveyDevices(IN OUT SURVEY* Survey) {
    CONST UINT32 Selected = MmioRead32(IO_APIC_INDEX);
    Note(Survey, "io-apic-index", Selected);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mEntries); Index++) {
        Note(Survey, mEntries[Index].Name, ReadEntry(mEntries[Index].Pin));
    }
    MmioWrite32(IO_APIC_INDEX, Selected);

    for (UINTN Index = 0; Index < ARRAY_SIZE(mPorts); Index++) {
        Note(Survey, mPorts[Index].Name, IoRead8(mPorts[Index].Port));
    }
    Note(Survey, "com-fifos", IoRead8(CONSOLE_PORT + UART_FIFOS) & UART_FIFOS_ARE_ON);
    IoOr8(CONSOLE_PORT + UART_LINE_CONTROL, UART_DIVISOR_ACCESS);
    Note(Survey, "com-divisor", IoRead8(CONSOLE_PORT));
    IoAnd8(CONSOLE_PORT + UART_LINE_CONTROL, (UINT8)~UART_DIVISOR_ACCESS);

    Note(Survey, "hpet-periodic", MmioRead32(HPET_TIMER(0)));
    Note(Survey, "hpet-periodic-comparator", MmioRead64(HPET_COMPARATOR(0)));
    Note(Survey, "hpet-once", MmioRead32(HPET_TIMER(1)));
    Note(Survey, "hpet-once-comparator", MmioRead64(HPET_COMPARATOR(1)));

    CONST UINT32 Address = IoRead32(PCI_ADDRESS_PORT);
    Note(Survey, "pci-address", Address);
    Note(Survey, "pci-command", IoRead16(SelectIde(PCI_COMMAND)));
    Note(Survey, "pci-bar", IoRead32(SelectIde(IDE_BAR)));
    IoWrite32(PCI_ADDRESS_PORT, Address);
    SurveyDisk(Survey);
}

VOID ShowerWithNmis(IN UINTN Cpu) {
    IoWrite8(PIT_MODE_PORT, PIT_PERIODIC);
    IoWrite8(PIT_COUNTER_PORT, 0);
    IoWrite8(PIT_COUNTER_PORT, 4); // About a millisecond.
    WriteEntry(PIT_PIN, TO_CPU(Cpu) | ENTRY_NMI);
}

CLOCKS ReadClocks(VOID) {
    return (CLOCKS){AsmReadTsc(), MmioRead64(HPET_COUNTER), IoRead32(PM_TIMER_PORT)};
}

/// In microseconds. ACPI's timer wraps every few seconds.
VOID ReportDrift(IN CLOCKS From, IN CLOCKS To) {
    CONST UINT64 Elapsed = (To.Tsc - From.Tsc) / TICKS_PER_MICROSECOND;
    Report("drift.hpet %ld", (To.Hpet - From.Hpet) / HpetPerMicrosecond() - Elapsed);
    CONST UINT64 Counts = To.Acpi - From.Acpi - Elapsed * PM_TIMER_HZ / 1000000;
    CONST INT64 Nearest = (INT64)(Counts << (64 - PM_TIMER_BITS)) >> (64 - PM_TIMER_BITS);
    Report("drift.acpi %ld", Nearest * 1000000 / PM_TIMER_HZ);
}
