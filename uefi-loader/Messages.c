/** @file
  What the loader tells the owner.
**/
#include "Loader.h"

#include <Library/PrintLib.h>
#include <Library/UefiLib.h>

#define MAX_LINE 300
#define KEPT_PHRASES 16

CONST CHAR8* EFIAPI Phrase(IN CONST CHAR8* Format, ...) {
    STATIC CHAR8 Phrases[KEPT_PHRASES][MAX_LINE];
    STATIC UINTN Count;
    CHAR8* Text = Phrases[Count++ % KEPT_PHRASES];
    VA_LIST Arguments;
    VA_START(Arguments, Format);
    AsciiVSPrint(Text, MAX_LINE, Format, Arguments);
    VA_END(Arguments);
    return Text;
}

VOID EFIAPI Say(IN CONST CHAR8* Format, ...) {
    CHAR8 Line[MAX_LINE];
    VA_LIST Arguments;
    VA_START(Arguments, Format);
    AsciiVSPrint(Line, sizeof Line, Format, Arguments);
    VA_END(Arguments);

    if (gST->ConOut != NULL) {
        AsciiPrint("underwatch: %a\r\n", Line);
    }
    UartProgram();
    UartWrite("\r\nunderwatch: ");
    UartWrite(Line);
    UartWrite("\r\n");
}
