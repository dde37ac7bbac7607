/** @file
  Finds the registers through which the operating system powers off, sleeps and tells the time
  (ACPI 6.5, sections 4.8.3 and 7.4.2), and its I/O APICs (section 5.2.12).
**/
#include "Loader.h"

#include <Guid/Acpi.h>
#include <IndustryStandard/Acpi.h>
#include <IndustryStandard/HighPrecisionEventTimerTable.h>
#include <Library/UefiLib.h>

#define SLEEP_TYPES 8

STATIC UINT16 PortOf(IN UINT32 Plain, IN CONST EFI_ACPI_2_0_GENERIC_ADDRESS_STRUCTURE* Extended) {
    if (Extended != NULL && Extended->Address != 0) {
        return Extended->AddressSpaceId == EFI_ACPI_2_0_SYSTEM_IO ? (UINT16)Extended->Address : 0;
    }
    return (UINT16)Plain;
}

/// Reads one small AML integer and steps over it. Anything else gives SLEEP_TYPES.
STATIC UINT8 ReadSleepType(IN OUT CONST UINT8** Aml) {
    CONST UINT8 Operation = *(*Aml)++;
    if (Operation == AML_BYTE_PREFIX) {
        return *(*Aml)++;
    }
    return Operation == AML_ZERO_OP || Operation == AML_ONE_OP ? Operation : SLEEP_TYPES;
}

/// Looks for `Name (_Sx_, Package () {A, B, ...})`, the form that firmware gives these objects.
STATIC BOOLEAN AddOffState(IN CONST EFI_ACPI_DESCRIPTION_HEADER* Table, IN CONST CHAR8* Name,
                           IN OUT UwPower* Power) {
    enum { LONGEST = AML_NAME_SEG_SIZE + 10, LENGTH_BYTES_SHIFT = 6 };
    for (UINTN Offset = sizeof *Table; Table != NULL && Offset + LONGEST <= Table->Length;
         Offset++) {
        CONST UINT8* Aml = (CONST UINT8*)Table + Offset;
        if (Aml[AML_NAME_SEG_SIZE] != AML_PACKAGE_OP ||
            CompareMem(Aml, Name, AML_NAME_SEG_SIZE) != 0) {
            continue;
        }
        Aml += AML_NAME_SEG_SIZE + 1;
        Aml += 1 + (*Aml >> LENGTH_BYTES_SHIFT) + 1; // The package's length, and its element count.
        for (UINTN Block = 0; Block < ARRAY_SIZE(Power->off_types); Block++) {
            CONST UINT8 Type = ReadSleepType(&Aml);
            if (Type >= SLEEP_TYPES) {
                return Block != 0;
            }
            Power->off_types[Block] |= 1 << Type;
        }
        return TRUE;
    }
    return FALSE;
}

STATIC BOOLEAN FindOffState(IN CONST CHAR8* Name, IN OUT UwPower* Power) {
    enum {
        DSDT = EFI_ACPI_2_0_DIFFERENTIATED_SYSTEM_DESCRIPTION_TABLE_SIGNATURE,
        SSDT = EFI_ACPI_2_0_SECONDARY_SYSTEM_DESCRIPTION_TABLE_SIGNATURE,
    };
    BOOLEAN Found = AddOffState((VOID*)EfiLocateFirstAcpiTable(DSDT), Name, Power);
    for (VOID* Table = EfiLocateFirstAcpiTable(SSDT); Table != NULL && !Found;
         Table = EfiLocateNextAcpiTable(SSDT, Table)) {
        Found = AddOffState(Table, Name, Power);
    }
    return Found;
}

STATIC CONST EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE* FindFadt(VOID) {
    return (VOID*)EfiLocateFirstAcpiTable(EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE_SIGNATURE);
}

UINT64 FindAcpiRoot(VOID) {
    EFI_ACPI_2_0_ROOT_SYSTEM_DESCRIPTION_POINTER* Pointer = NULL;
    CONST EFI_STATUS Status = EfiGetSystemConfigurationTable(&gEfiAcpiTableGuid, (VOID**)&Pointer);
    return EFI_ERROR(Status) ? 0 : Pointer->XsdtAddress;
}

VOID DescribeTimers(OUT UwTimers* Timers) {
    CONST EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE* Fadt = FindFadt();
    if (Fadt != NULL) {
        CONST BOOLEAN Extended = Fadt->Header.Length >= sizeof *Fadt;
        Timers->acpi_port = PortOf(Fadt->PmTmrBlk, Extended ? &Fadt->XPmTmrBlk : NULL);
        Timers->acpi_bits = (Fadt->Flags & EFI_ACPI_2_0_TMR_VAL_EXT) != 0 ? 32 : 24;
    }
    CONST EFI_ACPI_HIGH_PRECISION_EVENT_TIMER_TABLE_HEADER* Hpet =
        (VOID*)EfiLocateFirstAcpiTable(EFI_ACPI_3_0_HIGH_PRECISION_EVENT_TIMER_TABLE_SIGNATURE);
    if (Hpet != NULL && Hpet->BaseAddressLower32Bit.AddressSpaceId == EFI_ACPI_2_0_SYSTEM_MEMORY) {
        Timers->hpet_address = Hpet->BaseAddressLower32Bit.Address;
    }
}

VOID DescribePower(OUT UwPower* Power) {
    CONST EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE* Fadt = FindFadt();
    if (Fadt == NULL) {
        return;
    }
    CONST BOOLEAN Extended = Fadt->Header.Length >= sizeof *Fadt;
    Power->control_port[0] = PortOf(Fadt->Pm1aCntBlk, Extended ? &Fadt->XPm1aCntBlk : NULL);
    Power->control_port[1] = PortOf(Fadt->Pm1bCntBlk, Extended ? &Fadt->XPm1bCntBlk : NULL);
    Power->status_port[0] = PortOf(Fadt->Pm1aEvtBlk, Extended ? &Fadt->XPm1aEvtBlk : NULL);
    Power->status_port[1] = PortOf(Fadt->Pm1bEvtBlk, Extended ? &Fadt->XPm1bEvtBlk : NULL);

    FindOffState("_S4_", Power);
    if (!FindOffState("_S5_", Power)) {
        // The machine must be able to power off. Then so can it sleep, but the log says goodbye.
        SetMem(Power->off_types, sizeof Power->off_types, MAX_UINT8);
    }
}

VOID DescribeIoApics(IN OUT UwBootInfo* Info) {
    CONST EFI_ACPI_2_0_MULTIPLE_APIC_DESCRIPTION_TABLE_HEADER* Madt =
        (VOID*)EfiLocateFirstAcpiTable(EFI_ACPI_2_0_MULTIPLE_APIC_DESCRIPTION_TABLE_SIGNATURE);
    CONST EFI_ACPI_2_0_IO_APIC_STRUCTURE* Entry = NULL;
    UINTN Count = 0;
    for (UINTN Offset = sizeof *Madt;
         Madt != NULL && Offset + sizeof *Entry <= Madt->Header.Length && Count < UW_MAX_IO_APICS;
         Offset += MAX(Entry->Length, 1)) {
        Entry = (CONST VOID*)((CONST UINT8*)Madt + Offset);
        if (Entry->Type == EFI_ACPI_2_0_IO_APIC) {
            Info->io_apics[Count++] = Entry->IoApicAddress;
        }
    }
}
