#include "Settings.h"

#include "SettingsKeys.h"
#include "SettingsNetwork.h"

#define MAX_LINE_LENGTH (MAX_OPTIONS_LENGTH + 256)
#define BAUD_TOLERANCE_PERCENT 2

/// A comment starts at a # that is not part of a word. Quotes around a whole value protect one.
STATIC TEXT ValueOf(IN TEXT Rest) {
    Rest = Trim(Rest);
    if (Rest.Length >= 2 && (Rest.Start[0] == '"' || Rest.Start[0] == '\'')) {
        CONST TEXT Inside = {Rest.Start + 1, IndexOf(Skip(Rest, 1), Rest.Start[0])};
        CONST TEXT After = Trim(Skip(Rest, Inside.Length + 2));
        if (Inside.Length + 1 < Rest.Length && (After.Length == 0 || After.Start[0] == '#')) {
            return Inside;
        }
    }
    for (UINTN Index = 0; Index < Rest.Length; Index++) {
        if (Rest.Start[Index] == '#' && (Index == 0 || IsBlank(Rest.Start[Index - 1]))) {
            return Trim((TEXT){Rest.Start, Index});
        }
    }
    return Rest;
}

/// Returns the problem, or NULL. Seen has a bit for each key so far.
STATIC CONST CHAR8* ParseLine(IN TEXT Line, IN TARGET Target, IN OUT UINT32* Seen) {
    CONST UINTN Equals = IndexOf(Line, '=');
    if (Equals == Line.Length) {
        return "write key = value, or start a comment with #";
    }
    UINT32 Bit = 0;
    CONST KEY* Key = FindKey(Trim((TEXT){Line.Start, Equals}), &Bit);
    if (Key == NULL) {
        return "unknown key: correct or remove it";
    }
    if ((*Seen & Bit) != 0) {
        return "this key is set twice: remove one";
    }
    *Seen |= Bit;
    return Key->Parse(ValueOf(Skip(Line, Equals + 1)), Target) ? NULL : Key->Remedy;
}

STATIC VOID Describe(OUT SETTINGS_ERROR* Error, IN UINT32 Number, IN TEXT Line,
                     IN CONST CHAR8* Problem) {
    *Error = (SETTINGS_ERROR){.Line = Number, .Problem = Problem};
    TEXT Secret = Line;
    if (TakePrefix(&Secret, "link_key")) {
        Line.Length -= Secret.Length; // Whatever is wrong with it, most of the key is there.
    }
    for (UINTN Index = 0; Index < MIN(Line.Length, sizeof Error->Text - 1); Index++) {
        CONST CHAR16 Character = IsBlank(Line.Start[Index]) ? ' ' : Line.Start[Index];
        Error->Text[Index] = (CHAR8)(Character >= ' ' && Character <= '~' ? Character : '?');
    }
}

BOOLEAN ChooseDivisor(IN UINT32 Clock, IN UINT32 Baud, OUT UINT16* Divisor) {
    CONST UINT64 Fastest = Clock / CLOCKS_PER_BIT;
    CONST UINT64 Nearest = (Fastest + Baud / 2) / Baud;
    *Divisor = (UINT16)MAX(MIN(Nearest, MAX_UINT16), 1);
    CONST UINT64 Actual = Fastest / *Divisor;
    CONST UINT64 Difference = MAX(Actual, Baud) - MIN(Actual, Baud);
    return Difference * 100 <= (UINT64)Baud * BAUD_TOLERANCE_PERCENT;
}

BOOLEAN ParseSettings(IN CONST VOID* Data, IN UINTN Size, IN CONST CHAR8* CONST* Services,
                      OUT SETTINGS* Settings, OUT SETTINGS_ERROR* Error) {
    CONST TARGET Target = {Settings, Services};
    *Error = (SETTINGS_ERROR){0};
    SetDefaults(Target);

    TEXT_READER Reader;
    OpenText(&Reader, Data, Size);
    CHAR16 Buffer[MAX_LINE_LENGTH];
    TEXT Whole;
    UINT32 Seen = 0;
    SETTINGS_ERROR BadSpeed = {0}; // The speed depends on two keys, and the later one is blamed.
    for (UINT32 Number = 1; ReadLine(&Reader, Buffer, ARRAY_SIZE(Buffer), &Whole); Number++) {
        CONST TEXT Line = Trim(Whole);
        if (Line.Length == 0 || Line.Start[0] == '#' || Line.Start[0] == ';') {
            continue;
        }
        CONST UINT64 Speed = (UINT64)Settings->UartClock << 32 | Settings->Baud;
        CONST CHAR8* Problem = Whole.Length == ARRAY_SIZE(Buffer)
                                   ? "the line is too long: shorten it"
                                   : ParseLine(Line, Target, &Seen);
        if (Problem != NULL && Error->Problem == NULL) {
            Describe(Error, Number, Line, Problem);
        }
        if (Speed != ((UINT64)Settings->UartClock << 32 | Settings->Baud)) {
            Describe(&BadSpeed, Number, Line,
                     "the UART cannot make this speed: baud must divide uart_clock / 16");
        }
    }

    if (Settings->UartClock == CLOCK_NOT_SET) {
        Settings->UartClock = Settings->PortKind == PortFixed ? STANDARD_CLOCK : 0;
    }
    if (Settings->UartClock != 0 &&
        !ChooseDivisor(Settings->UartClock, Settings->Baud, &Settings->Divisor) &&
        Error->Problem == NULL) {
        *Error = BadSpeed;
    }
    if (Settings->Next[0] == '\0' && !Settings->FindNext && Error->Problem == NULL) {
        Error->Problem = NEXT_IS_MISSING;
    }
    Error->Problem = Error->Problem != NULL ? Error->Problem : CheckNetworkSettings(Settings);
    return Error->Problem == NULL;
}
