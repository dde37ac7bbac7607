#include "SettingsKeys.h"

#include "SettingsNetwork.h"

#define MAX_POOL_MIB SIZE_4MB
#define STANDARD_BAUD 115200
#define LOWEST_BAUD 1200
#define LOWEST_PORT 0x100 // Below lie the board's own devices, which probing would upset.
#define MAX_CARD_PORTS 16
#define USUAL_LINK_PORT 7577

STATIC CONST UINT16 mComPorts[] = {0x3f8, 0x2f8, 0x3e8, 0x2e8};

STATIC BOOLEAN ParseSwitch(IN TEXT Value, OUT BOOLEAN* Switch) {
    STATIC CONST CHAR8* CONST Words[] = {"no", "yes", "off", "on", "false", "true", "0", "1"};
    for (UINTN Index = 0; Index < ARRAY_SIZE(Words); Index++) {
        if (Spells(Value, Words[Index])) {
            *Switch = Index % 2;
            return TRUE;
        }
    }
    return FALSE;
}

STATIC BOOLEAN IsPrintable(IN TEXT Value, IN CHAR16 Highest) {
    for (UINTN Index = 0; Index < Value.Length; Index++) {
        CONST CHAR16 Character = Value.Start[Index];
        if ((Character < ' ' && Character != '\t') || Character > Highest) {
            return FALSE;
        }
    }
    return TRUE;
}

STATIC BOOLEAN ParseNext(IN TEXT Value, IN TARGET Target) {
    if (Spells(Value, "auto")) {
        Target.Settings->FindNext = TRUE;
        return TRUE;
    }
    if (Value.Length == 0 || Value.Length >= MAX_PATH_LENGTH ||
        !IsPrintable(Value, BAD_CHARACTER - 1) || IndexOf(Value, ':') < Value.Length) {
        return FALSE;
    }
    CHAR16* End = Target.Settings->Next;
    *End = '\\';
    for (UINTN Index = 0; Index < Value.Length; Index++) {
        CONST CHAR16 Character = Value.Start[Index] == '/' ? '\\' : Value.Start[Index];
        if (Character != '\\' || *End != '\\') {
            *++End = Character;
        }
    }
    return TRUE;
}

STATIC BOOLEAN ParseNextOptions(IN TEXT Value, IN TARGET Target) {
    if (Value.Length > MAX_OPTIONS_LENGTH || !IsPrintable(Value, BAD_CHARACTER - 1)) {
        return FALSE;
    }
    for (UINTN Index = 0; Index < Value.Length; Index++) {
        // A no-break space, pasted from a web page, would join two options into one.
        Target.Settings->NextOptions[Index] =
            IsBlank(Value.Start[Index]) ? ' ' : Value.Start[Index];
    }
    return TRUE;
}

STATIC BOOLEAN ParseMachine(IN TEXT Value, IN TARGET Target) {
    if (Value.Length > UW_MAX_MACHINE_NAME || !IsPrintable(Value, '~')) {
        return FALSE;
    }
    for (UINTN Index = 0; Index < Value.Length; Index++) {
        Target.Settings->Machine[Index] = (CHAR8)Value.Start[Index];
    }
    return TRUE;
}

/// Takes a hexadecimal field off the text, with the character that ends it.
STATIC BOOLEAN TakeField(IN OUT TEXT* Text, IN CHAR16 End, IN UINT64 Most, OUT UINT64* Field) {
    CONST TEXT Digits = {Text->Start, IndexOf(*Text, End)};
    *Text = Skip(*Text, Digits.Length + 1);
    return ParseDigits(Digits, 16, Most, Field);
}

/// As lspci prints it, with or without the first domain.
STATIC BOOLEAN ParseFunction(IN TEXT Value, OUT UINT32* Address) {
    enum { LAST_DEVICE = 31, LAST_FUNCTION = 7 };
    UINT64 Bus = 0;
    UINT64 Device = 0;
    UINT64 Function = 0;
    TakePrefix(&Value, "pci:");
    TakePrefix(&Value, "0000:");
    if (!TakeField(&Value, ':', MAX_UINT8, &Bus) || !TakeField(&Value, '.', LAST_DEVICE, &Device) ||
        !ParseDigits(Value, 16, LAST_FUNCTION, &Function)) {
        return FALSE;
    }
    *Address = PCI_FUNCTION(Bus, Device, Function);
    return TRUE;
}

STATIC BOOLEAN ParseMapped(IN TEXT Value, IN UINT8 Stride, OUT SETTINGS* Settings) {
    UINT64 Address = 0;
    if (!TakePrefix(&Value, "0x") || !ParseDigits(Value, 16, SIZE_256TB - 1, &Address) ||
        Address < BASE_1MB || Address % ((UINT64)UART_REGISTERS * Stride) != 0) {
        return FALSE;
    }
    Settings->PortKind = PortInMemory;
    Settings->PortAddress = Address;
    Settings->PortStride = Stride;
    return TRUE;
}

STATIC BOOLEAN ParsePort(IN TEXT Value, IN TARGET Target) {
    STATIC CONST struct {
        CONST CHAR8* Word;
        PORT_KIND Kind;
    } Described[] = {{"pci", PortOfAnyCard}, {"spcr", PortOfSpcr}, {"dbg2", PortOfDbg2}};
    for (UINTN Index = 0; Index < ARRAY_SIZE(Described); Index++) {
        if (Spells(Value, Described[Index].Word)) {
            Target.Settings->PortKind = Described[Index].Kind;
            return TRUE;
        }
    }
    if (TakePrefix(&Value, "mmio:")) {
        return ParseMapped(Value, sizeof(UINT8), Target.Settings);
    }
    if (TakePrefix(&Value, "mmio32:")) {
        return ParseMapped(Value, sizeof(UINT32), Target.Settings);
    }
    if (IndexOf(Value, ':') < Value.Length) {
        CONST BOOLEAN IsCard = ParseFunction(Value, &Target.Settings->PortFunction);
        Target.Settings->PortKind = IsCard ? PortOfCard : Target.Settings->PortKind;
        return IsCard;
    }

    UINT32 Number = 0;
    if (TakePrefix(&Value, "com")) {
        if (!ParseNumber(Value, 1, ARRAY_SIZE(mComPorts), &Number)) {
            return FALSE;
        }
        Number = mComPorts[Number - 1];
    } else if (!ParseNumber(Value, LOWEST_PORT, MAX_UINT16, &Number) ||
               Number % UART_REGISTERS != 0) {
        return FALSE;
    }
    Target.Settings->Port = (UINT16)Number;
    return TRUE;
}

STATIC UINT32 ServiceBit(IN TEXT Name, IN CONST CHAR8* CONST* Services) {
    for (UINT32 Index = 0; Services[Index] != NULL; Index++) {
        if (Spells(Name, Services[Index])) {
            return 1U << Index;
        }
    }
    return 0;
}

/// Takes the first item off a list, which has commas or blanks between them. FALSE at its end.
STATIC BOOLEAN TakeItem(IN OUT TEXT* List, OUT TEXT* Item) {
    for (*Item = (TEXT){List->Start, 0}; List->Length > 0; *List = Skip(*List, 1)) {
        if (List->Start[0] != ',' && !IsBlank(List->Start[0])) {
            *Item = (TEXT){List->Start - Item->Length, Item->Length + 1};
        } else if (Item->Length != 0) {
            break;
        }
    }
    return Item->Length != 0;
}

STATIC BOOLEAN ParseServices(IN TEXT Value, IN TARGET Target) {
    UINT32 Chosen = 0;
    for (TEXT Rest = Value, Name; !Spells(Value, "none") && TakeItem(&Rest, &Name);) {
        CONST UINT32 Bit = ServiceBit(Name, Target.Services);
        if (Bit == 0) {
            return FALSE;
        }
        Chosen |= Bit;
    }
    if (Chosen == 0 && !Spells(Value, "none")) {
        return FALSE; // Watching nothing must be asked for in so many words.
    }
    Target.Settings->Services = Chosen;
    return TRUE;
}

STATIC BOOLEAN ParsePool(IN TEXT Value, IN TARGET Target) {
    enum { SUFFIX = sizeof "mib" - 1 };
    if (Value.Length > SUFFIX && Spells(Skip(Value, Value.Length - SUFFIX), "mib")) {
        Value = Trim((TEXT){Value.Start, Value.Length - SUFFIX});
    }
    return Spells(Value, "auto") ||
           ParseNumber(Value, MIN_POOL_MIB, MAX_POOL_MIB, &Target.Settings->PoolMib);
}

/// Takes what lsblk and blkid print, and what fstab has.
STATIC BOOLEAN ParsePartition(IN TEXT Item, OUT GUID* Guid) {
    TakePrefix(&Item, "partuuid=");
    if (Item.Length > 2 && Item.Start[0] == '"' && Item.Start[Item.Length - 1] == '"') {
        Item = (TEXT){Item.Start + 1, Item.Length - 2};
    }
    return ParseGuid(Item, Guid);
}

STATIC BOOLEAN ParseNextVolume(IN TEXT Value, IN TARGET Target) {
    if (Spells(Value, "other")) {
        Target.Settings->NextVolume = VolumeOther;
    } else if (ParsePartition(Value, &Target.Settings->NextPartition)) {
        Target.Settings->NextVolume = VolumeNamed;
    }
    return Target.Settings->NextVolume != VolumeOwn || Spells(Value, "own");
}

STATIC BOOLEAN ParseScratch(IN TEXT Value, IN TARGET Target) {
    return Spells(Value, "none") || ParsePartition(Value, &Target.Settings->Scratch);
}

STATIC BOOLEAN ParseTransient(IN TEXT Value, IN TARGET Target) {
    return Spells(Value, "none") || ParsePartition(Value, &Target.Settings->Transient);
}

STATIC BOOLEAN ParseExempt(IN TEXT Value, IN TARGET Target) {
    GUID Chosen[UW_MAX_EXEMPT];
    UINTN Count = 0;
    for (TEXT Rest = Value, Item; TakeItem(&Rest, &Item); Count++) {
        if (Count == UW_MAX_EXEMPT || !ParsePartition(Item, &Chosen[Count])) {
            return Spells(Value, "none");
        }
    }
    for (UINTN Index = 0; Index < Count; Index++) {
        Target.Settings->Exempt[Index] = Chosen[Index];
    }
    return Count != 0;
}

STATIC BOOLEAN ParseOnFailure(IN TEXT Value, IN TARGET Target) {
    Target.Settings->BootOnFailure = Spells(Value, "boot");
    return Target.Settings->BootOnFailure || Spells(Value, "halt");
}

STATIC BOOLEAN ParseBaud(IN TEXT Value, IN TARGET Target) {
    return ParseNumber(Value, LOWEST_BAUD, MAX_UINT32, &Target.Settings->Baud);
}

STATIC BOOLEAN ParseUartClock(IN TEXT Value, IN TARGET Target) {
    if (Spells(Value, "auto")) {
        Target.Settings->UartClock = 0;
        return TRUE;
    }
    return ParseNumber(Value, STANDARD_CLOCK, MAX_UINT32, &Target.Settings->UartClock);
}

STATIC BOOLEAN ParseCardPort(IN TEXT Value, IN TARGET Target) {
    return ParseNumber(Value, 1, MAX_CARD_PORTS, &Target.Settings->CardPort);
}

STATIC BOOLEAN ParseCheck(IN TEXT Value, IN TARGET Target) {
    return ParseSwitch(Value, &Target.Settings->Check);
}

STATIC BOOLEAN ParsePanicAfter(IN TEXT Value, IN TARGET Target) {
    return ParseNumber(Value, 0, MAX_UINT32, &Target.Settings->PanicAfter);
}

STATIC BOOLEAN ParseLossless(IN TEXT Value, IN TARGET Target) {
    return ParseSwitch(Value, &Target.Settings->Lossless);
}

STATIC BOOLEAN ParseOrders(IN TEXT Value, IN TARGET Target) {
    return ParseSwitch(Value, &Target.Settings->Orders);
}

STATIC BOOLEAN ParseInflation(IN TEXT Value, IN TARGET Target) {
    return ParseSwitch(Value, &Target.Settings->Inflation);
}

STATIC BOOLEAN ParseOsMicrocode(IN TEXT Value, IN TARGET Target) {
    return ParseSwitch(Value, &Target.Settings->OsMicrocode);
}

STATIC BOOLEAN ParseNetwork(IN TEXT Value, IN TARGET Target) {
    Target.Settings->HasNetwork =
        Spells(Value, "dhcp") || ParseOwnAddress(Value, &Target.Settings->Network);
    return Target.Settings->HasNetwork || Spells(Value, "none");
}

STATIC BOOLEAN ParseGateway(IN TEXT Value, IN TARGET Target) {
    return Spells(Value, "none") || ParseAddress(Value, &Target.Settings->Network.gateway);
}

STATIC BOOLEAN ParseNetworkCard(IN TEXT Value, IN TARGET Target) {
    Target.Settings->NamesCard = ParseFunction(Value, &Target.Settings->Network.function);
    return Target.Settings->NamesCard || Spells(Value, "auto");
}

STATIC BOOLEAN ParseLink(IN TEXT Value, IN TARGET Target) {
    Target.Settings->LinkIsEthernet = Spells(Value, "ethernet");
    return Target.Settings->LinkIsEthernet || Spells(Value, "serial");
}

STATIC BOOLEAN ParseLinkPort(IN TEXT Value, IN TARGET Target) {
    UINT32 Port = 0;
    CONST BOOLEAN IsPort = ParseNumber(Value, 1, MAX_UINT16, &Port);
    Target.Settings->Network.link_port = IsPort ? (UINT16)Port : USUAL_LINK_PORT;
    return IsPort;
}

STATIC BOOLEAN ParseLinkKey(IN TEXT Value, IN TARGET Target) {
    Target.Settings->KeyKind = Spells(Value, "firmware")                       ? KeyInFirmware
                               : ParseKey(Value, Target.Settings->Network.key) ? KeyGiven
                                                                               : KeyMissing;
    return Target.Settings->KeyKind != KeyMissing;
}

STATIC CONST KEY mKeys[] = {
    {"baud", ParseBaud, "give a speed of at least 1200, such as 115200"},
    {"card_port", ParseCardPort, "give the number of the card's port, from 1 to 16"},
    {"check", ParseCheck, "write yes or no"},
    {"exempt", ParseExempt, "list up to 4 GPT partitions by their PARTUUID, or write none"},
    {"gateway", ParseGateway, "give an IPv4 address such as 192.168.1.1, or write none"},
    {"inflation", ParseInflation, "write yes or no"},
    {"link", ParseLink, "write serial or ethernet"},
    {"link_key", ParseLinkKey,
     "write firmware, or the 64 digits that `openssl rand -hex 32` prints"},
    {"link_port", ParseLinkPort, "give a TCP port, from 1 to 65535"},
    {"lossless", ParseLossless, "write yes or no"},
    {"machine", ParseMachine, "give a name of at most 64 ASCII characters"},
    {"network", ParseNetwork, "write none, dhcp, or an address such as 192.168.1.20/24"},
    {"network_card", ParseNetworkCard, "write auto, or a place such as pci:03:00.0"},
    {"next", ParseNext, "write auto, or a path such as \\EFI\\debian\\shimx64.efi"},
    {"next_options", ParseNextOptions,
     "give at most 2047 characters of UTF-8 or UTF-16, with no control codes or emoji"},
    {"next_volume", ParseNextVolume, "write own, other, or a GPT partition's PARTUUID"},
    {"on_failure", ParseOnFailure, "write halt or boot"},
    {"orders", ParseOrders, "write yes or no"},
    {"os_microcode", ParseOsMicrocode, "write yes or no"},
    {"panic_after", ParsePanicAfter, "give a whole number of seconds"},
    {"pool", ParsePool, "write auto, or a whole number of MiB from 4"},
    {"port", ParsePort,
     "write com1 to com4, pci, spcr, dbg2, or a place such as 0x3f8, pci:03:00.0 or "
     "mmio32:0xfedc9000"},
    {"scratch", ParseScratch, "give one GPT partition's PARTUUID, or write none"},
    {"services", ParseServices, "list services of this version, such as processes, or write none"},
    {"transient", ParseTransient, "give one GPT partition's PARTUUID, or write none"},
    {"uart_clock", ParseUartClock, "write auto, or the UART's clock in Hz, at least 1843200"},
};

CONST KEY* FindKey(IN TEXT Name, OUT UINT32* Bit) {
    STATIC_ASSERT(ARRAY_SIZE(mKeys) <= 8 * sizeof *Bit, "each key has a bit");
    for (UINT32 Index = 0; Index < ARRAY_SIZE(mKeys); Index++) {
        if (Spells(Name, mKeys[Index].Name)) {
            *Bit = 1U << Index;
            return &mKeys[Index];
        }
    }
    return NULL;
}

VOID SetDefaults(IN TARGET Target) {
    CONST TEXT DefaultService = {u"processes", sizeof "processes" - 1};
    *Target.Settings = (SETTINGS){.Port = mComPorts[0],
                                  .Baud = STANDARD_BAUD,
                                  .CardPort = 1,
                                  .UartClock = CLOCK_NOT_SET,
                                  .Inflation = TRUE,
                                  .Network.link_port = USUAL_LINK_PORT,
                                  .Services = ServiceBit(DefaultService, Target.Services)};
}
