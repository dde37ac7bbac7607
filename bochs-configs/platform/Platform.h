// The first program on the emulator's disk. It completes the firmware, then starts the next one.
#pragma once

#include <Uefi.h>

// OVMF takes its ACPI tables from QEMU, and so has none in Bochs.
EFI_STATUS InstallAcpiTables(VOID);

// Linux ignores a channel that is marked as off, and OVMF leaves them so on a Q35.
VOID EnableIdeChannels(VOID);

// Starts each program that next.txt names, in turn. Says what happened before it returns.
VOID StartProgramsInFile(VOID);

// Starts the program that our own options name, if they do. This lets a loader that looks only at
// its own volume reach another.
BOOLEAN StartProgramInOptions(VOID);
