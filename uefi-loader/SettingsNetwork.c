#include "SettingsNetwork.h"

enum { ADDRESS_BITS = 32, LONGEST_PREFIX = 31, LOOPBACK = 127, FIRST_MULTICAST = 224 };

// Some take a number with a zero in front for an octal one.
BOOLEAN ParseAddress(IN TEXT Text, OUT UINT32* Address) {
    UINT32 Whole = 0;
    for (UINTN Left = sizeof Whole; Left > 0; Left--) {
        CONST TEXT Digits = {Text.Start, Left > 1 ? IndexOf(Text, '.') : Text.Length};
        UINT64 Part = 0;
        if (!ParseDigits(Digits, 10, MAX_UINT8, &Part) ||
            (Digits.Length > 1 && Digits.Start[0] == '0')) {
            return FALSE;
        }
        Whole = Whole << 8 | (UINT32)Part;
        Text = Skip(Text, Digits.Length + 1);
    }
    CONST UINT32 First = Whole >> 24;
    if (First == 0 || First == LOOPBACK || First >= FIRST_MULTICAST) {
        return FALSE;
    }
    *Address = Whole;
    return TRUE;
}

BOOLEAN ParseOwnAddress(IN TEXT Text, OUT UwNetwork* Network) {
    CONST UINTN Slash = IndexOf(Text, '/');
    UINT64 Prefix = 0;
    if (!ParseDigits(Trim(Skip(Text, Slash + 1)), 10, LONGEST_PREFIX, &Prefix) || Prefix == 0 ||
        !ParseAddress(Trim((TEXT){Text.Start, Slash}), &Network->address)) {
        return FALSE;
    }
    Network->mask = MAX_UINT32 << (ADDRESS_BITS - Prefix);
    return TRUE;
}

BOOLEAN ParseKey(IN TEXT Text, OUT UINT8 Key[UW_LINK_KEY_SIZE]) {
    BOOLEAN IsKey = Text.Length == (UINTN)2 * UW_LINK_KEY_SIZE;
    for (UINTN Index = 0; Index < UW_LINK_KEY_SIZE; Index++) {
        UINT64 Byte = 0;
        IsKey = IsKey && ParseDigits((TEXT){Text.Start + 2 * Index, 2}, 16, MAX_UINT8, &Byte);
        Key[Index] = (UINT8)Byte;
    }
    return IsKey;
}

CONST CHAR8* CheckNetworkSettings(IN CONST SETTINGS* Settings) {
    CONST UwNetwork* Network = &Settings->Network;
    if (Settings->LinkIsEthernet && !Settings->HasNetwork) {
        return "`link = ethernet` needs an address: set `network`";
    }
    if (Settings->LinkIsEthernet && Settings->KeyKind == KeyMissing) {
        return "`link = ethernet` needs a key: set `link_key`";
    }
    if (Network->gateway != 0 &&
        (Network->address == 0 || ((Network->gateway ^ Network->address) & Network->mask) != 0)) {
        return "`gateway` must lie in the static address's `network`: correct or remove it";
    }
    return NULL;
}
