/** @file
  From the settings `port`, `card_port`, `uart_clock` and `baud` to a UART that is ready.
**/
#include "Loader.h"

CONST CHAR8* NameUart(IN CONST UwUart* Uart) {
    CONST CHAR8* Space = Uart->stride == sizeof(UINT32) ? "mmio32:" : "mmio:";
    return Phrase("%a0x%lx", Uart->in_memory ? Space : "", Uart->address);
}

STATIC REFUSAL FindOnlyCard(OUT UINT32* Function) {
    UINT32 Cards[2];
    switch (ListCards(Cards, ARRAY_SIZE(Cards))) {
    case 0:
        return "there is no PCI serial card: plug one in, or correct `port`";
    case 1:
        *Function = Cards[0];
        return NULL;
    default:
        return Refuse("there are several PCI serial ports: set `port` to one, such as %a or %a",
                      NameCard(Cards[0]), NameCard(Cards[1]));
    }
}

STATIC REFUSAL FindPort(IN CONST SETTINGS* Settings, OUT PORT* Port) {
    UINT32 Function = Settings->PortFunction;
    REFUSAL Refusal = NULL;
    switch (Settings->PortKind) {
    case PortFixed:
        Port->Uart = (UwUart){.address = Settings->Port, .stride = 1};
        return NULL;
    case PortInMemory:
        Port->Uart = (UwUart){
            .address = Settings->PortAddress, .stride = Settings->PortStride, .in_memory = TRUE};
        return NULL;
    case PortOfSpcr:
        return FindSpcrPort(Port);
    case PortOfDbg2:
        return FindDbg2Port(Port);
    default:
        Refusal = Settings->PortKind == PortOfAnyCard ? FindOnlyCard(&Function) : NULL;
        return Refusal != NULL ? Refusal : FindCardPort(Function, Settings->CardPort, &Port->Uart);
    }
}

/// A test would write there, or fault.
STATIC BOOLEAN IsOutOfBounds(IN CONST UwUart* Uart) {
    enum { ADDRESS_SIZES_LEAF = 0x80000008 };
    UINT32 Sizes = 0;
    AsmCpuid(ADDRESS_SIZES_LEAF, &Sizes, NULL, NULL, NULL);
    return Uart->in_memory && (Uart->address >> (UINT8)Sizes != 0 || IsInRam(Uart->address));
}

STATIC REFUSAL RefuseAbsent(IN CONST UwUart* Uart) {
    return Refuse("there is no 16550 UART at port %a: enable it in the firmware's setup, or "
                  "correct `port`",
                  NameUart(Uart));
}

REFUSAL OpenLink(IN CONST SETTINGS* Settings, OUT PORT* Port) {
    *Port = (PORT){0};
    if (Settings->LinkIsEthernet) {
        return NULL;
    }
    CONST REFUSAL Refusal = FindPort(Settings, Port);
    if (Refusal != NULL) {
        return Refusal;
    }
    if (IsOutOfBounds(&Port->Uart)) {
        return Refuse("%a is in RAM or past all addresses, so it is no UART: correct `port`",
                      NameUart(&Port->Uart));
    }
    FindCardOf(&Port->Uart);
    if (!UartAnswers(&Port->Uart)) {
        return RefuseAbsent(&Port->Uart);
    }

    Port->Clock = Settings->UartClock != 0 ? Settings->UartClock : Port->Clock;
    Port->Clock = Port->Clock != 0 ? Port->Clock : UartMeasureClock(&Port->Uart);
    Port->Clock = Port->Clock != 0 ? Port->Clock : STANDARD_CLOCK;
    UINT16 Divisor = 0;
    CONST BOOLEAN HasSpeed = ChooseDivisor(Port->Clock, Settings->Baud, &Divisor);
    if (!UartOpen(&Port->Uart, Divisor)) {
        return RefuseAbsent(&Port->Uart);
    }
    return HasSpeed ? NULL
                    : Refuse("the UART at %a cannot make %u baud: set `baud` to %u divided by a "
                             "whole number, or correct `uart_clock`",
                             NameUart(&Port->Uart), Settings->Baud, Port->Clock / CLOCKS_PER_BIT);
}
