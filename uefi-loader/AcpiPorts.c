/** @file
  The serial ports that ACPI describes: the console's in the table SPCR, and a debugger's in DBG2.
**/
#include "Loader.h"

#include <IndustryStandard/DebugPort2Table.h>
#include <IndustryStandard/SerialPortConsoleRedirectionTable.h>
#include <Library/UefiLib.h>

/// Both tables number the kinds of port alike.
STATIC BOOLEAN Is16550(IN UINT16 Kind) {
    return Kind == EFI_ACPI_DBG2_PORT_SUBTYPE_SERIAL_FULL_16550 ||
           Kind == EFI_ACPI_DBG2_PORT_SUBTYPE_SERIAL_16550_SUBSET_COMPATIBLE_WITH_MS_DBGP_SPEC ||
           Kind == EFI_ACPI_DBG2_PORT_SUBTYPE_SERIAL_16550_WITH_GAS;
}

STATIC BOOLEAN TakeAddress(IN CONST EFI_ACPI_5_0_GENERIC_ADDRESS_STRUCTURE* Place,
                           OUT UwUart* Uart) {
    CONST BOOLEAN InMemory = Place->AddressSpaceId == EFI_ACPI_5_0_SYSTEM_MEMORY;
    CONST BOOLEAN IsWide = Place->AccessSize == EFI_ACPI_5_0_DWORD || Place->RegisterBitWidth == 32;
    CONST UINT8 Stride = InMemory && IsWide ? sizeof(UINT32) : sizeof(UINT8);
    if (Place->Address == 0 || Place->Address % ((UINT64)UART_REGISTERS * Stride) != 0 ||
        !(InMemory ||
          (Place->AddressSpaceId == EFI_ACPI_5_0_SYSTEM_IO && Place->Address <= MAX_UINT16))) {
        return FALSE;
    }
    *Uart = (UwUart){.address = Place->Address, .stride = Stride, .in_memory = InMemory};
    return TRUE;
}

REFUSAL FindSpcrPort(OUT PORT* Port) {
    enum { REVISION_WITH_CLOCK = 3 };
    CONST EFI_ACPI_4_0_SERIAL_PORT_CONSOLE_REDIRECTION_TABLE* Table =
        (VOID*)EfiLocateFirstAcpiTable(
            EFI_ACPI_2_0_SERIAL_PORT_CONSOLE_REDIRECTION_TABLE_SIGNATURE);
    if (Table == NULL ||
        Table->Header.Length < sizeof(EFI_ACPI_SERIAL_PORT_CONSOLE_REDIRECTION_TABLE) ||
        !Is16550(Table->InterfaceType) || !TakeAddress(&Table->BaseAddress, &Port->Uart)) {
        return "no SPCR table names a 16550 UART: enable console redirection in the firmware's "
               "setup, or correct `port`";
    }
    Port->Clock = Table->Header.Revision >= REVISION_WITH_CLOCK ? Table->UartClockFrequency : 0;
    return NULL;
}

REFUSAL FindDbg2Port(OUT PORT* Port) {
    CONST EFI_ACPI_DEBUG_PORT_2_DESCRIPTION_TABLE* Table =
        (VOID*)EfiLocateFirstAcpiTable(EFI_ACPI_5_0_DEBUG_PORT_2_TABLE_SIGNATURE);
    CONST UINTN Size =
        Table != NULL && Table->Header.Length >= sizeof *Table ? Table->Header.Length : 0;
    CONST EFI_ACPI_DBG2_DEBUG_DEVICE_INFORMATION_STRUCT* Device = NULL;
    for (UINTN Offset = Size != 0 ? Table->OffsetDbgDeviceInfo : 0; Offset + sizeof *Device <= Size;
         Offset += MAX(Device->Length, sizeof *Device)) {
        Device = (CONST VOID*)((CONST UINT8*)Table + Offset);
        CONST UINTN Place = Offset + Device->BaseAddressRegisterOffset;
        if (Device->PortType == EFI_ACPI_DBG2_PORT_TYPE_SERIAL && Is16550(Device->PortSubtype) &&
            Device->NumberofGenericAddressRegisters != 0 &&
            Place + sizeof(EFI_ACPI_5_0_GENERIC_ADDRESS_STRUCTURE) <= Size &&
            TakeAddress((CONST VOID*)((CONST UINT8*)Table + Place), &Port->Uart)) {
            return NULL;
        }
    }
    return "no DBG2 table names a 16550 UART: enable the debug port in the firmware's setup, or "
           "correct `port`";
}
