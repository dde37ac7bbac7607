/** @file
  The network card that the hypervisor takes, and the key for a link over it.
**/
#include "Pci.h"

#include <Library/UefiRuntimeServicesTableLib.h>

#define KEY_VARIABLE L"UnderwatchKey"
#define INTEL 0x8086

STATIC EFI_GUID mKeyVendor = {
    0x6b1f0c52, 0x3d7e, 0x4a89, {0x9c, 0x41, 0x75, 0x77, 0x2e, 0x6b, 0x65, 0x79}};

/// The 82540EM, 82545EM, 82541PI and 82574L.
STATIC CONST UINT16 mModels[] = {0x100e, 0x100f, 0x107c, 0x10d3};

STATIC BOOLEAN HasDriver(IN CONST CARD* Card) {
    return Card->Header.VendorId == INTEL &&
           ScanMem16(mModels, sizeof mModels, Card->Header.DeviceId) != NULL;
}

STATIC REFUSAL ChooseCard(IN CONST SETTINGS* Settings, IN OUT UwNetwork* Network) {
    CARD Card;
    for (UINTN Position = 0; NextCard(&Position, &Card);) {
        if (!HasDriver(&Card) ||
            (Settings->NamesCard && Card.Function != Settings->Network.function)) {
            continue;
        }
        if (Network->registers.size != 0) {
            return Refuse(
                "there are several e1000 cards: set `network_card` to one, such as %a or %a",
                NameCard(Network->function), NameCard(Card.Function));
        }
        CONST BAR Bar = BarOf(&Card, 0);
        Network->function = Card.Function;
        Network->registers = (UwRange){Bar.Start, Bar.InMemory ? Bar.Size : 0};
    }
    return Network->registers.size != 0
               ? NULL
               : "there is no e1000 card: plug one in, or correct `network` or `network_card`";
}

STATIC REFUSAL FetchKey(OUT UINT8* Key) {
    UINT32 Attributes = 0;
    UINTN Size = UW_LINK_KEY_SIZE;
    if (EFI_ERROR(gRT->GetVariable(KEY_VARIABLE, &mKeyVendor, &Attributes, &Size, Key)) ||
        Size != UW_LINK_KEY_SIZE) {
        return Refuse("the firmware has no variable %s of %u bytes: set it as docs/network.md says",
                      KEY_VARIABLE, UW_LINK_KEY_SIZE);
    }
    return (Attributes & EFI_VARIABLE_RUNTIME_ACCESS) != 0
               ? Refuse(
                     "the operating system can read %s: delete it, and set a new key without -rt",
                     KEY_VARIABLE)
               : NULL;
}

REFUSAL DescribeNetwork(IN CONST SETTINGS* Settings, OUT UwNetwork* Network) {
    if (!Settings->HasNetwork) {
        return NULL;
    }
    if (!HasRdrand()) {
        return "the network needs random numbers, and this CPU lacks RDRAND: set `network` to none";
    }
    *Network = Settings->Network;
    Network->link_port = Settings->LinkIsEthernet ? Network->link_port : 0;
    CONST REFUSAL Refusal = ChooseCard(Settings, Network);
    return Refusal == NULL && Settings->LinkIsEthernet && Settings->KeyKind == KeyInFirmware
               ? FetchKey(Network->key)
               : Refusal;
}

// The firmware also opens the bridges on the way.
VOID TakeNetworkCard(IN CONST UwNetwork* Network) {
    CARD Card;
    if (Network->registers.size != 0 && FindCard(Network->function, &Card)) {
        gBS->DisconnectController(Card.Handle, NULL, NULL);
        Card.Pci->Attributes(Card.Pci, EfiPciIoAttributeOperationEnable,
                             EFI_PCI_IO_ATTRIBUTE_MEMORY | EFI_PCI_IO_ATTRIBUTE_BUS_MASTER, NULL);
    }
}
