/** @file
  Serial ports on PCI. A card's class says that it has a 16550, but not where in its BARs.
**/
#include "Pci.h"

typedef struct {
    UINT16 Vendor; ///< 0 for any.
    BOOLEAN InMemory;
    UINT8 Stride;
    UINT16 First; ///< The offset of a BAR's first port.
    UINT16 Step;  ///< From one port to the next.
} LAYOUT;

/// They are tried in this order.
STATIC CONST LAYOUT mLayouts[] = {
    {0x1c00, FALSE, 1, 0xc0, UART_REGISTERS}, // WCH's CH382 and CH384.
    {0, FALSE, 1, 0, UART_REGISTERS},
    {0x1415, TRUE, 1, 0x1000, 0x200}, // Oxford's PCI Express chips.
    {0, TRUE, 1, 0, UART_REGISTERS},
    {0, TRUE, sizeof(UINT32), 0, UART_REGISTERS * sizeof(UINT32)},
};

/// The firmware also opens the bridges on the way.
STATIC VOID Enable(IN CONST CARD* Card, IN BOOLEAN InMemory) {
    Card->Pci->Attributes(Card->Pci, EfiPciIoAttributeOperationEnable,
                          InMemory ? EFI_PCI_IO_ATTRIBUTE_MEMORY : EFI_PCI_IO_ATTRIBUTE_IO, NULL);
}

STATIC BOOLEAN IsSerial(IN CONST CARD* Card) {
    CONST UINT8* Class = Card->Header.ClassCode;
    return Class[2] == PCI_CLASS_SCC &&
           (Class[1] == PCI_SUBCLASS_SERIAL || Class[1] == PCI_SUBCLASS_MULTIPORT_SERIAL);
}

UINTN ListCards(OUT UINT32* Functions, IN UINTN Most) {
    UINTN Count = 0;
    CARD Card;
    for (UINTN Position = 0; Count < Most && NextCard(&Position, &Card);) {
        if (IsSerial(&Card)) {
            Functions[Count++] = Card.Function;
        }
    }
    return Count;
}

CONST CHAR8* NameCard(IN UINT32 Function) {
    return Phrase("pci:%a", NameFunction(Function));
}

/// Counts ports through the BARs, since some cards have one for all and some have one for each.
STATIC BOOLEAN TryLayout(IN CONST CARD* Card, IN CONST LAYOUT* Layout, IN UINT64 Skipped,
                         OUT UwUart* Uart) {
    for (UINT8 Index = 0; Index < PCI_MAX_BAR; Index++) {
        CONST BAR Bar = BarOf(Card, Index);
        if (Bar.InMemory != Layout->InMemory || Bar.Size <= Layout->First) {
            continue;
        }
        CONST UINT64 Ports = (Bar.Size - Layout->First) / Layout->Step;
        if (Skipped < Ports) {
            *Uart = (UwUart){.address = Bar.Start + Layout->First + Skipped * Layout->Step,
                             .stride = Layout->Stride,
                             .in_memory = Bar.InMemory};
            Enable(Card, Bar.InMemory);
            return UartAnswers(Uart);
        }
        Skipped -= Ports;
    }
    return FALSE;
}

REFUSAL FindCardPort(IN UINT32 Function, IN UINT32 Number, OUT UwUart* Uart) {
    CARD Card;
    if (!FindCard(Function, &Card) || !IsSerial(&Card)) { // A search would upset another device.
        return Refuse("%a is no serial card: set `port` to one that `lspci` lists",
                      NameCard(Function));
    }
    for (CONST LAYOUT* Layout = mLayouts; Layout < mLayouts + ARRAY_SIZE(mLayouts); Layout++) {
        if ((Layout->Vendor == 0 || Layout->Vendor == Card.Header.VendorId) &&
            TryLayout(&Card, Layout, Number - 1, Uart)) {
            return NULL;
        }
    }
    return Refuse("port %u of the card %a was not found: correct `card_port`, or give its "
                  "address in `port`",
                  Number, NameCard(Function));
}

VOID FindCardOf(IN OUT UwUart* Uart) {
    CARD Card;
    for (UINTN Position = 0; NextCard(&Position, &Card);) {
        for (UINT8 Index = 0; Index < PCI_MAX_BAR; Index++) {
            CONST BAR Bar = BarOf(&Card, Index);
            if (Bar.InMemory == Uart->in_memory && Uart->address - Bar.Start < Bar.Size) {
                Uart->on_pci = TRUE;
                Uart->function = Card.Function;
                Enable(&Card, Bar.InMemory);
                return;
            }
        }
    }
}
