/** @file
  Two sets of values for all that a rollback must restore, and a survey that reads them back.
**/
#pragma once

#include "Topics.h"

#define MOST_READINGS 128

typedef enum { KEPT, SPOILT, VARIANTS } VARIANT;

typedef struct {
    UINTN Count;
    struct {
        CONST CHAR8* Name;
        UINT64 Value;
    } Readings[MOST_READINGS];
} SURVEY;

VOID Note(IN OUT SURVEY* Survey, IN CONST CHAR8* Name, IN UINT64 Value);

// StateOfCpu.c. The APIC's timer counts on one CPU, and has a deadline on the other.
VOID PrepareCpuStates(VOID);
VOID SetCpuState(IN UINTN Cpu, IN VARIANT Variant);
VOID SurveyCpu(IN UINTN Cpu, IN OUT SURVEY* Survey);
VOID SetApicState(IN UINTN Cpu, IN VARIANT Variant);
VOID SurveyApic(IN OUT SURVEY* Survey);
VOID StartApicTimer(IN UINTN Cpu, IN VARIANT Variant, IN UINT8 Vector, IN UINT64 Ticks);

// StateOfDevices.c
#define VECTOR_ISA 0x65
#define VECTOR_HPET_ONCE 0x70
#define VECTOR_HPET_PERIODIC 0x71

typedef struct {
    UINT64 Tsc, Hpet, Acpi;
} CLOCKS;

VOID SetDeviceState(IN VARIANT Variant, IN UINT64 TimerTicks);
VOID SurveyDevices(IN OUT SURVEY* Survey);
VOID ShowerWithNmis(IN UINTN Cpu); // From the PIT, which no pause stops.
CLOCKS ReadClocks(VOID);
VOID ReportDrift(IN CLOCKS From, IN CLOCKS To);

// Disk.c. Each word of the disk must hold its own place.
VOID BeginDiskRead(VOID);
VOID SurveyDisk(IN OUT SURVEY* Survey);
VOID FinishDiskRead(VOID);
VOID SpoilDisk(VOID);
VOID AbandonDiskRead(VOID);
VOID HoldDiskInReset(VOID);
