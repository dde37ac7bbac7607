/** @file
  Lines of text, however an editor saved them: UTF-8 or UTF-16, with or without a byte-order mark,
  and with any line ending.
**/
#pragma once

#include <Base.h>

/// Stands for bytes that are no character, and for characters that UEFI cannot hold.
#define BAD_CHARACTER 0xfffd

typedef struct {
    CONST UINT8* Next;
    CONST UINT8* End;
    enum { EncodingUtf8, EncodingUtf16Little, EncodingUtf16Big } Encoding;
} TEXT_READER;

/// A piece of a line. It has no terminator.
typedef struct {
    CONST CHAR16* Start;
    UINTN Length;
} TEXT;

VOID OpenText(OUT TEXT_READER* Reader, IN CONST VOID* Data, IN UINTN Size);

/// FALSE at the end. A line that does not fit is cut to Capacity.
BOOLEAN ReadLine(IN OUT TEXT_READER* Reader, OUT CHAR16* Buffer, IN UINTN Capacity, OUT TEXT* Line);

BOOLEAN IsBlank(IN CHAR16 Character);
TEXT Trim(IN TEXT Text);
TEXT Skip(IN TEXT Text, IN UINTN Count);

/// The index of the first such character, or the length if there is none.
UINTN IndexOf(IN TEXT Text, IN CHAR16 Character);

/// Ignores the case of Text. Word is in lower case.
BOOLEAN Spells(IN TEXT Text, IN CONST CHAR8* Word);

/// Takes this off the start of the text, if it is there and more follows.
BOOLEAN TakePrefix(IN OUT TEXT* Text, IN CONST CHAR8* Prefix);

/// Most times Base must fit in 64 bits. After a failure, Number has no meaning.
BOOLEAN ParseDigits(IN TEXT Text, IN UINT32 Base, IN UINT64 Most, OUT UINT64* Number);

/// Decimal, or hexadecimal after 0x.
BOOLEAN ParseNumber(IN TEXT Text, IN UINT32 Least, IN UINT32 Most, OUT UINT32* Number);

/// The usual form, with hyphens. A GUID of zeros names nothing, and is refused.
BOOLEAN ParseGuid(IN TEXT Text, OUT GUID* Guid);
