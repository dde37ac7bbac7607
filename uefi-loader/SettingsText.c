#include "SettingsText.h"

#define BYTE_ORDER_MARK 0xfeff
#define NO_BREAK_SPACE 0xa0
#define DOS_END_OF_FILE 0x1a

VOID OpenText(OUT TEXT_READER* Reader, IN CONST VOID* Data, IN UINTN Size) {
    CONST UINT8* Bytes = Data;
    *Reader = (TEXT_READER){Bytes, Size == 0 ? Bytes : Bytes + Size, EncodingUtf8};
    if (Size < 2) {
        return;
    }
    // Without a mark, UTF-16 shows in the zero half of its first character, which is ASCII.
    if ((Bytes[0] | Bytes[1] << 8) == BYTE_ORDER_MARK || (Bytes[0] != 0 && Bytes[1] == 0)) {
        Reader->Encoding = EncodingUtf16Little;
    } else if ((Bytes[0] << 8 | Bytes[1]) == BYTE_ORDER_MARK || (Bytes[0] == 0 && Bytes[1] != 0)) {
        Reader->Encoding = EncodingUtf16Big;
    }
}

STATIC CHAR16 ReadUtf8(IN OUT TEXT_READER* Reader) {
    enum {
        TAIL_MASK = 0xc0,
        TAIL = 0x80,
        TAIL_BITS = 6,
        PAIR = 0xc2,
        TRIPLE = 0xe0,
        BEYOND = 0xf0
    };
    CONST UINT8 First = *Reader->Next++;
    if (First < TAIL) {
        return First;
    }
    if (First < PAIR || First >= BEYOND) {
        return BAD_CHARACTER;
    }
    CONST UINTN Tails = First < TRIPLE ? 1 : 2;
    UINT32 Value = First & (MAX_UINT8 >> (Tails + 2));
    for (UINTN Index = 0; Index < Tails; Index++) {
        if (Reader->Next == Reader->End || (*Reader->Next & TAIL_MASK) != TAIL) {
            return BAD_CHARACTER;
        }
        Value = Value << TAIL_BITS | (*Reader->Next++ & ~TAIL_MASK);
    }
    return Value < TAIL ? BAD_CHARACTER : (CHAR16)Value;
}

STATIC CHAR16 ReadCharacter(IN OUT TEXT_READER* Reader) {
    if (Reader->Encoding == EncodingUtf8) {
        return ReadUtf8(Reader);
    }
    CONST UINT8 First = *Reader->Next++;
    if (Reader->Next == Reader->End) {
        return BAD_CHARACTER;
    }
    CONST UINT8 Second = *Reader->Next++;
    return Reader->Encoding == EncodingUtf16Little ? First | Second << 8 : First << 8 | Second;
}

BOOLEAN ReadLine(IN OUT TEXT_READER* Reader, OUT CHAR16* Buffer, IN UINTN Capacity,
                 OUT TEXT* Line) {
    *Line = (TEXT){Buffer, 0};
    if (Reader->Next == Reader->End) {
        return FALSE;
    }
    while (Reader->Next != Reader->End) {
        CONST CHAR16 Character = ReadCharacter(Reader);
        if (Character == '\r') {
            TEXT_READER Ahead = *Reader;
            if (Ahead.Next != Ahead.End && ReadCharacter(&Ahead) == '\n') {
                *Reader = Ahead;
            }
        }
        if (Character == '\r' || Character == '\n') {
            break;
        }
        if (Line->Length < Capacity) {
            Buffer[Line->Length++] = Character;
        }
    }
    return TRUE;
}

BOOLEAN IsBlank(IN CHAR16 Character) {
    return Character == ' ' || Character == '\t' || Character == NO_BREAK_SPACE ||
           Character == BYTE_ORDER_MARK || Character == DOS_END_OF_FILE;
}

TEXT Skip(IN TEXT Text, IN UINTN Count) {
    Count = MIN(Count, Text.Length);
    return (TEXT){Text.Start + Count, Text.Length - Count};
}

TEXT Trim(IN TEXT Text) {
    while (Text.Length > 0 && IsBlank(Text.Start[0])) {
        Text = Skip(Text, 1);
    }
    while (Text.Length > 0 && IsBlank(Text.Start[Text.Length - 1])) {
        Text.Length--;
    }
    return Text;
}

UINTN IndexOf(IN TEXT Text, IN CHAR16 Character) {
    UINTN Index = 0;
    while (Index < Text.Length && Text.Start[Index] != Character) {
        Index++;
    }
    return Index;
}

STATIC CHAR16 Lower(IN CHAR16 Character) {
    return Character >= 'A' && Character <= 'Z' ? Character - 'A' + 'a' : Character;
}

BOOLEAN Spells(IN TEXT Text, IN CONST CHAR8* Word) {
    for (UINTN Index = 0; Index < Text.Length; Index++) {
        if (Word[Index] == '\0' || Lower(Text.Start[Index]) != Word[Index]) {
            return FALSE;
        }
    }
    return Word[Text.Length] == '\0';
}

/// The base itself, if the character is no digit.
STATIC UINTN DigitOf(IN CHAR16 Character, IN UINTN Base) {
    return IndexOf((TEXT){u"0123456789abcdef", Base}, Lower(Character));
}

BOOLEAN ParseDigits(IN TEXT Text, IN UINT32 Base, IN UINT64 Most, OUT UINT64* Number) {
    *Number = 0;
    for (UINTN Index = 0; Index < Text.Length; Index++) {
        CONST UINTN Digit = DigitOf(Text.Start[Index], Base);
        *Number = *Number * Base + Digit;
        if (Digit >= Base || *Number > Most) {
            return FALSE;
        }
    }
    return Text.Length != 0;
}

BOOLEAN ParseNumber(IN TEXT Text, IN UINT32 Least, IN UINT32 Most, OUT UINT32* Number) {
    UINT32 Base = 10;
    if (Text.Length > 2 && Spells((TEXT){Text.Start, 2}, "0x")) {
        Base = 16;
        Text = Skip(Text, 2);
    }
    UINT64 Value = 0;
    if (!ParseDigits(Text, Base, Most, &Value) || Value < Least) {
        return FALSE;
    }
    *Number = (UINT32)Value;
    return TRUE;
}

BOOLEAN ParseGuid(IN TEXT Text, OUT GUID* Guid) {
    STATIC CONST CHAR8 Form[] = "00000000-0000-0000-1111-111111111111"; // Each digit's half.
    UINT64 Halves[2] = {0};
    if (Text.Length != sizeof Form - 1) {
        return FALSE;
    }
    for (UINTN Index = 0; Index < Text.Length; Index++) {
        CONST UINTN Digit = DigitOf(Text.Start[Index], 16);
        if (Form[Index] == '-' ? Text.Start[Index] != '-' : Digit == 16) {
            return FALSE;
        }
        if (Form[Index] != '-') {
            Halves[Form[Index] - '0'] = Halves[Form[Index] - '0'] << 4 | Digit;
        }
    }
    if ((Halves[0] | Halves[1]) == 0) {
        return FALSE;
    }
    Guid->Data1 = (UINT32)(Halves[0] >> 32);
    Guid->Data2 = (UINT16)(Halves[0] >> 16);
    Guid->Data3 = (UINT16)Halves[0];
    for (UINTN Index = sizeof Guid->Data4; Index-- > 0; Halves[1] >>= 8) {
        Guid->Data4[Index] = (UINT8)Halves[1];
    }
    return TRUE;
}

BOOLEAN TakePrefix(IN OUT TEXT* Text, IN CONST CHAR8* Prefix) {
    UINTN Length = 0;
    while (Prefix[Length] != '\0') {
        Length++;
    }
    if (Text->Length <= Length || !Spells((TEXT){Text->Start, Length}, Prefix)) {
        return FALSE;
    }
    *Text = Skip(*Text, Length);
    return TRUE;
}
