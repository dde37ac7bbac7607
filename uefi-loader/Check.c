/** @file
  The check mode: every test that comes before a start, with a line for each, and no start.
**/
#include "Loader.h"

#include <IndustryStandard/Acpi.h>
#include <Library/UefiLib.h>

#include "SettingsText.h"

#define SECONDS_TO_READ 60
#define TIMER_TICKS_PER_SECOND 10000000
#define MOST_CARDS_LISTED 8

STATIC UwBootInfo mInfo;
STATIC UINTN mObstacles;

/// The shell puts the program's name first, and a boot entry does not.
BOOLEAN IsCheckInOptions(VOID) {
    CONST EFI_LOADED_IMAGE_PROTOCOL* Self = LoadedImageOf(gImageHandle);
    if (Self->LoadOptions == NULL || (UINTN)Self->LoadOptions % sizeof(CHAR16) != 0) {
        return FALSE;
    }
    TEXT Word = {Self->LoadOptions, Self->LoadOptionsSize / sizeof(CHAR16)};
    Word = Trim((TEXT){Word.Start, IndexOf(Word, L'\0')});
    while (IndexOf(Word, L' ') < Word.Length) {
        Word = Skip(Word, IndexOf(Word, L' ') + 1);
    }
    return Spells(Word, "check") || Spells(Word, "--check");
}

STATIC VOID Judge(IN CONST CHAR8* Topic, IN REFUSAL Refusal, IN CONST CHAR8* Finding) {
    mObstacles += Refusal != NULL;
    Say("check: %a %a: %a", Refusal != NULL ? "FAIL" : "ok  ", Topic,
        Refusal != NULL ? Refusal : Finding);
}

STATIC VOID Note(IN CONST CHAR8* Topic, IN CONST CHAR8* Finding) {
    Say("check: note %a: %a", Topic, Finding);
}

STATIC VOID ListDescribedPorts(VOID) {
    PORT Port;
    if (FindSpcrPort(&Port) == NULL) {
        Note("port", Phrase("spcr is %a", NameUart(&Port.Uart)));
    }
    if (FindDbg2Port(&Port) == NULL) {
        Note("port", Phrase("dbg2 is %a", NameUart(&Port.Uart)));
    }
    UINT32 Cards[MOST_CARDS_LISTED];
    CONST UINTN Count = ListCards(Cards, ARRAY_SIZE(Cards));
    for (UINTN Index = 0; Index < Count; Index++) {
        Note("port", Phrase("%a is a serial card", NameCard(Cards[Index])));
    }
}

/// The image can judge the rest only on a CPU that is fit.
STATIC VOID CheckHardware(IN CONST IMAGE* Image, IN CONST SETTINGS* Settings) {
    REFUSAL Refusal = SurveyCpus(Image, &mInfo);
    Judge("CPUs", Refusal, Phrase("%u, with all that it takes", mInfo.cpus));
    if (Refusal != NULL) {
        return;
    }
    IMAGE Trial = {0};
    Refusal = SurveyBoard(Image, Settings, &mInfo);
    if (Refusal == NULL) {
        Judge("board", Image->Call->check_machine(&mInfo), "nothing is in the way");
        Refusal = Reserve(EfiLoaderCode, &mInfo, &Trial);
    }
    UINT64 Size = mInfo.reserved.size;
    for (UINTN Index = 0; Index < UW_MAX_ANNEXES; Index++) {
        Size += mInfo.annexes[Index].size;
    }
    CloseImage(&Trial);
    FreeAnnexes(&mInfo);
    Judge("memory", Refusal,
          Phrase("it would take %lu MiB", ALIGN_VALUE(Size, SIZE_1MB) / SIZE_1MB));
}

STATIC VOID CheckNextLoader(IN OUT SETTINGS* Settings) {
    EFI_HANDLE Next = NULL;
    CONST REFUSAL Refusal = LoadNextLoader(Settings, &Next);
    Judge("next loader", Refusal, Phrase("%s", Settings->Next));
    if (Refusal == NULL) {
        gBS->UnloadImage(Next);
    }
}

STATIC VOID NoteProtections(VOID) {
    CONST BOOLEAN HasIommu =
        EfiLocateFirstAcpiTable(EFI_ACPI_4_0_DMA_REMAPPING_TABLE_SIGNATURE) != NULL ||
        EfiLocateFirstAcpiTable(EFI_ACPI_4_0_IO_VIRTUALIZATION_REPORTING_STRUCTURE_SIGNATURE) !=
            NULL;
    Note("IOMMU", HasIommu ? "ACPI describes one"
                           : "none, so devices can reach the hypervisor: enable VT-d or AMD-Vi in "
                             "the firmware's setup");
    Note("Secure Boot", IsSecureBootOn() ? "on" : "off");
}

/// The firmware clears the screen as soon as the loader returns.
STATIC VOID LeaveTimeToRead(VOID) {
    EFI_EVENT Events[2] = {NULL};
    UINTN Which = 0;
    if (gST->ConIn == NULL || EFI_ERROR(gBS->CreateEvent(EVT_TIMER, 0, NULL, NULL, &Events[0]))) {
        return;
    }
    Say("press a key, or wait %u seconds, to return to the firmware", SECONDS_TO_READ);
    Events[1] = gST->ConIn->WaitForKey;
    gBS->SetTimer(Events[0], TimerRelative, (UINT64)SECONDS_TO_READ * TIMER_TICKS_PER_SECOND);
    gBS->WaitForEvent(ARRAY_SIZE(Events), Events, &Which);
    gBS->CloseEvent(Events[0]);
    gST->ConIn->Reset(gST->ConIn, FALSE);
}

EFI_STATUS CheckMachine(IN CONST IMAGE* Image, IN OUT SETTINGS* Settings, IN REFUSAL BadSettings) {
    CONST BOOLEAN IsUnattended = Settings->Check;
    Settings->Check = TRUE;

    PORT Port;
    CONST REFUSAL NoLink = OpenLink(Settings, &Port);
    mInfo.uart_port = Port.Uart;
    Say("check: version %a; this changes nothing", gVersion);
    Judge("settings", BadSettings, HasSealedSettings() ? "sealed in the image" : "from the file");
    if (!Settings->LinkIsEthernet) {
        Judge("port", NoLink,
              Phrase("%a at %u baud, of at most %u", NameUart(&Port.Uart), Settings->Baud,
                     Port.Clock / CLOCKS_PER_BIT));
    }
    if (Settings->HasNetwork) {
        CONST REFUSAL NoNetwork = DescribeNetwork(Settings, &mInfo.network);
        ZeroMem(mInfo.network.key, sizeof mInfo.network.key);
        Judge("network", NoNetwork, NameCard(mInfo.network.function));
    }
    ListDescribedPorts();
    CheckHardware(Image, Settings);
    Judge("partitions", DescribePartitions(Settings, &mInfo), "all that the settings name are fit");
    CheckNextLoader(Settings);
    NoteProtections();
    if (mObstacles == 0) {
        Say("check: this machine is suitable");
    } else {
        Say("check: this machine is not suitable as it is: mend what says FAIL");
    }
    if (IsUnattended) {
        LeaveTimeToRead();
    }
    return mObstacles == 0 ? EFI_SUCCESS : EFI_UNSUPPORTED;
}
