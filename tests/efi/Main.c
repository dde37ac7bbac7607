/** @file
  The test guest. It takes the machine over as a kernel would, runs the topics that its options
  name, reports `end` and powers off. Two jobs leave the firmware running and return to it:

    greet          says whether the hypervisor is there, on any CPU model
    (no options)   locks VT-x off, as a firmware's setup can; it then runs before the loader
**/
#include "topics/Topics.h"

#include <Library/UefiBootServicesTableLib.h>
#include <Protocol/LoadedImage.h>

#define MAX_OPTIONS 2048
#define FEATURE_CONTROL_LOCKED BIT0

STATIC CONST struct {
    CONST CHAR8* Name;
    WORK Run;
} mTopics[] = {
    {"addresses", TryAddresses},
    {"annexes", TryAnnexes},
    {"apic-over-hypervisor", TryApicOverHypervisor},
    {"bar-moves", TryBarMoves},
    {"bar-over-uart", TryBarOverUart},
    {"control-registers", TryControlRegisters},
    {"cpuid", TryCpuid},
    {"crowd", TryCrowd},
    {"debugging", TryDebugging},
    {"delivery", TryDelivery},
    {"disk", TryDisk},
    {"endless-loops", TryEndlessLoops},
    {"firmware", TryFirmware},
    {"havoc", TryHavoc},
    {"hostile-dma", TryHostileDma},
    {"hypervisor-memory", TryHypervisorMemory},
    {"in-service", TryInService},
    {"instructions", TryInstructions},
    {"keyboard-output-reset", TryKeyboardOutputReset},
    {"keyboard-reset", TryKeyboardReset},
    {"long-sleep", TryLongSleep},
    {"marks", TryMarks},
    {"msrs", TryMsrs},
    {"mtrrs", TryMtrrs},
    {"nmis", TryNmis},
    {"nt-processes", TryNtProcesses},
    {"patient", BePatient},
    {"port-strings", TryPortStrings},
    {"reset", TryReset},
    {"skipping", TrySkipping},
    {"startup", TryStartup},
    {"state", TryState},
    {"stores", TryStores},
    {"suspend", TrySuspend},
    {"system-port-reset", TrySystemPortReset},
    {"time", TryTime},
    {"triple-fault", TryTripleFault},
    {"uart", TryUart},
    {"unstarted", TryUnstarted},
    {"wide-reset", TryWideReset},
    {"x2apic", TryX2Apic},
};

STATIC CHAR8 mOptions[MAX_OPTIONS];
EFI_RUNTIME_SERVICES* gRuntime;
CONST CHAR8* gArgument;

/// Ends the text at the first separator, and returns the rest.
STATIC CHAR8* Split(IN OUT CHAR8* Text, IN CHAR8 Separator) {
    for (; *Text != '\0'; Text++) {
        if (*Text == Separator) {
            *Text = '\0';
            return Text + 1;
        }
    }
    return Text;
}

STATIC VOID RunTopic(IN OUT CHAR8* Word) {
    gArgument = Split(Word, ':');
    for (UINTN Index = 0; Index < ARRAY_SIZE(mTopics); Index++) {
        if (AsciiStrCmp(Word, mTopics[Index].Name) == 0) {
            mTopics[Index].Run();
            return;
        }
    }
    Report("crash no topic %a", Word);
}

STATIC VOID EFIAPI KernelMain(IN VOID* Unused, IN VOID* AlsoUnused) {
    (VOID) Unused;
    (VOID) AlsoUnused;
    IoWrite8(PIC_MASTER_MASK_PORT, MAX_UINT8);
    IoWrite8(PIC_SLAVE_MASK_PORT, MAX_UINT8);
    StartPaging();
    StartTraps(BOOT_CPU);
    StartApic();
    StopOtherCpu();
    TRY("sti; nop; cli"); // The firmware's timer may have left an interrupt.
    WriteApic(XAPIC_EOI_OFFSET, 0);

    for (CHAR8* Word = mOptions; *Word != '\0';) {
        CHAR8* Rest = Split(Word, ' ');
        RunTopic(Word);
        Word = Rest;
    }
    Mark("end");
    Report("end yes");
    PowerOff();
}

EFI_STATUS EFIAPI GuestMain(IN EFI_HANDLE ImageHandle, IN EFI_SYSTEM_TABLE* SystemTable) {
    EFI_LOADED_IMAGE_PROTOCOL* Image = NULL;
    gBS->HandleProtocol(ImageHandle, &gEfiLoadedImageProtocolGuid, (VOID**)&Image);
    if (Image->LoadOptionsSize != 0) {
        UnicodeStrToAsciiStrS(Image->LoadOptions, mOptions, sizeof mOptions);
    }
    if (mOptions[0] == '\0') {
        AsmWriteMsr64(MSR_IA32_FEATURE_CONTROL, FEATURE_CONTROL_LOCKED);
        return EFI_SUCCESS;
    }
    if (AsciiStrCmp(mOptions, "greet") == 0) {
        ReportSignature();
        Report("end yes");
        return EFI_SUCCESS;
    }

    gRuntime = SystemTable->RuntimeServices;
    CONST EFI_STATUS Status = LeaveFirmware();
    if (!EFI_ERROR(Status)) {
        DisableInterrupts();
        SwitchStack(KernelMain, NULL, NULL, (VOID*)NewStack());
    }
    return Status;
}
