/** @file
  The hardware's numbers that EDK II does not name. They are written out afresh from Intel's manual,
  so that a wrong one in the hypervisor is not wrong here too.
**/
#pragma once

#include <Protocol/DebugSupport.h>
#include <Register/Intel/ArchitecturalMsr.h>
#include <Register/Intel/Cpuid.h>
#include <Register/Intel/LocalApic.h>

#define CR0_NUMERIC_ERROR BIT5
#define CR0_ALIGNMENT_MASK BIT18
#define CR0_NOT_WRITE_THROUGH BIT29
#define CR0_CACHE_DISABLE BIT30
#define CR0_PAGING BIT31

#define CR3_KEEP_TLB BIT63

#define CR4_PAE BIT5
#define CR4_GLOBAL_PAGES BIT7
#define CR4_FIVE_LEVELS BIT12
#define CR4_VMX BIT13
#define CR4_PCID BIT17
#define CR4_XSAVE BIT18
#define CR4_PROTECTION_KEYS BIT22

#define EFER_NO_EXECUTE BIT11

#define FLAG_ALWAYS_SET BIT1
#define FLAG_RESUME BIT16

#define DR6_CAUSES 0xe00f
#define DR6_AT_RESET 0xffff0ff0
#define DR7_AT_RESET 0x400
#define DR7_EXECUTE_AT_DR0 BIT0
#define DR7_WRITE_AT_DR1 (BIT2 | BIT20)
#define DR7_GENERAL_DETECT BIT13

#define ENTRY_PRESENT BIT0
#define ENTRY_WRITABLE BIT1
#define ENTRY_USER BIT2
#define ENTRY_LARGE BIT7
#define ENTRY_NO_EXECUTE BIT63
#define ENTRY_FRAME 0x000ffffffffff000
#define TABLE_BITS 9
#define TABLE_ENTRIES 512
#define NOT_CANONICAL BIT62

#define APIC_BASE_X2APIC BIT10
#define APIC_BASE_ENABLE BIT11
#define APIC_BASE_FLAGS 0xfff
#define APIC_SOFTWARE_ENABLE BIT8
#define APIC_TASK_PRIORITY_OFFSET 0x80
#define APIC_TIMER_DEADLINE BIT18
#define IPI_FIXED 0x4000
#define IPI_NMI 0x4400
#define IPI_INIT 0x4500
#define IPI_STARTUP 0x4600

#define UART_DATA 0
#define UART_LINE_CONTROL 3
#define UART_MODEM_CONTROL 4
#define UART_LINE_STATUS 5
#define UART_SCRATCH 7
#define UART_PORTS 8
#define UART_8N1 0x03
#define UART_DIVISOR_ACCESS BIT7
#define UART_LOOPBACK BIT4
#define UART_ALL_SENT BIT6

// The emulated machine; see docs/emulator.md.
#define TICKS_PER_MICROSECOND 200ULL
#define MILLISECOND (1000 * TICKS_PER_MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define ADDRESS_LIMIT SIZE_1TB

#define CONSOLE_PORT 0x3f8
#define LINK_PORT 0x2f8
#define PIC_MASTER_MASK_PORT 0x21
#define PIC_SLAVE_MASK_PORT 0xa1
#define KEYBOARD_COMMAND_PORT 0x64
#define KEYBOARD_PULSE_RESET 0xfe
#define KEYBOARD_WRITE_OUTPUT 0xd1
#define KEYBOARD_DATA_PORT 0x60
#define KEYBOARD_OUTPUT_A20 BIT1
#define SYSTEM_CONTROL_PORT 0x92
#define SYSTEM_FAST_RESET BIT0
#define PCI_ADDRESS_PORT 0xcf8
#define PCI_DATA_PORT 0xcfc
#define RESET_PORT 0xcf9
#define RESET_HARD 0x06

extern UINTN gAcpiPorts; // From the FADT, since the emulators differ.
#define PM1_STATUS_PORT gAcpiPorts
#define PM1_WAKE_STATUS BIT15
#define PM1_CONTROL_PORT (gAcpiPorts + 4)
#define PM1_POWER_OFF BIT13
#define PM1_SUSPEND (BIT13 | BIT10)
#define PM_TIMER_PORT (gAcpiPorts + 8)
