/** @file
  Finds the operating system's loader, and has the firmware load it. So under Secure Boot it is the
  firmware that verifies it.
**/
#include "Loader.h"

#include <Guid/GlobalVariable.h>
#include <Library/DevicePathLib.h>
#include <Library/PrintLib.h>
#include <Library/UefiLib.h>
#include <Protocol/SimpleFileSystem.h>

#define OWN_NAME L"\\underwatch.efi"
#define WINDOWS_LOADER L"\\EFI\\Microsoft\\Boot\\bootmgfw.efi"

typedef struct {
    EFI_HANDLE Volume;
    VOID* Options;
    UINTN OptionsSize;
} CHOICE;

STATIC BOOLEAN EndsWith(IN CONST CHAR16* Path, IN CONST CHAR16* End) {
    if (StrLen(Path) < StrLen(End)) {
        return FALSE;
    }
    for (Path += StrLen(Path) - StrLen(End); CharToUpper(*Path) == CharToUpper(*End);
         Path++, End++) {
        if (*Path == L'\0') {
            return TRUE;
        }
    }
    return FALSE;
}

STATIC BOOLEAN IsThisLoader(IN EFI_HANDLE Volume, IN CONST CHAR16* Path) {
    CHAR16 Own[MAX_PATH_LENGTH + 1];
    return Volume == *OwnVolume() && !EFI_ERROR(GetOwnPath(Own)) && StrLen(Own) == StrLen(Path) &&
           EndsWith(Path, Own);
}

STATIC EFI_HANDLE ConnectedVolumeWith(IN CHAR16* Path) {
    EFI_HANDLE* Volumes = NULL;
    UINTN Count = 0;
    EFI_HANDLE Found = NULL;
    if (!EFI_ERROR(gBS->LocateHandleBuffer(ByProtocol, &gEfiSimpleFileSystemProtocolGuid, NULL,
                                           &Count, &Volumes))) {
        for (UINTN Index = 0; Index < Count && Found == NULL; Index++) {
            if (Volumes[Index] != *OwnVolume() && HasFile(Volumes[Index], Path)) {
                Found = Volumes[Index];
            }
        }
        FreePool(Volumes);
    }
    return Found;
}

/// The first but the loader's own that has this file, or NULL.
STATIC EFI_HANDLE OtherVolumeWith(IN CHAR16* Path) {
    if (ConnectedVolumeWith(Path) == NULL) {
        ConnectEverything();
    }
    return ConnectedVolumeWith(Path);
}

/// NULL unless a partition has this GUID and this file.
STATIC EFI_HANDLE PartitionWith(IN CONST GUID* Guid, IN CHAR16* Path) {
    DEVICE Found[MAX_NAMESAKES];
    CONST UINTN Count = FindPartitions(Guid, Found);
    for (UINTN Index = 0; Index < Count; Index++) {
        gBS->ConnectController(Found[Index], NULL, NULL, TRUE);
        if (HasFile(Found[Index], Path)) {
            return Found[Index];
        }
    }
    return NULL;
}

/// Takes a boot entry (UEFI specification, 3.1.3) if it names another program on a GPT partition.
/// The guest can write these variables, so nothing in them is trusted.
STATIC BOOLEAN TakeEntry(IN UINT8* Entry, IN UINTN Size, OUT CHAR16* Path, OUT CHOICE* Choice) {
    CONST EFI_LOAD_OPTION* Header = (CONST VOID*)Entry;
    if (Size < sizeof *Header || (Header->Attributes & LOAD_OPTION_ACTIVE) == 0 ||
        (Header->Attributes & LOAD_OPTION_CATEGORY) != LOAD_OPTION_CATEGORY_BOOT) {
        return FALSE;
    }
    CONST UINTN Start = sizeof *Header + StrnSizeS((CONST CHAR16*)(Header + 1),
                                                   (Size - sizeof *Header) / sizeof(CHAR16));
    CONST UINTN End = Start + Header->FilePathListLength;
    CONST EFI_DEVICE_PATH_PROTOCOL* Node = (CONST VOID*)(Entry + Start);
    if (End > Size || End == Start || !IsDevicePathValid(Node, End - Start) ||
        EFI_ERROR(GetFilePath(Node, Path)) || EndsWith(Path, OWN_NAME)) {
        return FALSE;
    }
    for (; !IsDevicePathEnd(Node); Node = NextDevicePathNode(Node)) {
        CONST HARDDRIVE_DEVICE_PATH* Partition = (CONST VOID*)Node;
        if (DevicePathType(Node) == MEDIA_DEVICE_PATH &&
            DevicePathSubType(Node) == MEDIA_HARDDRIVE_DP &&
            DevicePathNodeLength(Node) == sizeof *Partition &&
            Partition->SignatureType == SIGNATURE_TYPE_GUID) {
            EFI_HANDLE Volume = PartitionWith((CONST GUID*)Partition->Signature, Path);
            if (Volume != NULL && !IsThisLoader(Volume, Path)) {
                *Choice = (CHOICE){Volume, AllocateCopyPool(Size - End, Entry + End), Size - End};
                return TRUE;
            }
        }
    }
    return FALSE;
}

STATIC VOID FollowBootOrder(OUT CHAR16* Path, OUT CHOICE* Choice) {
    UINT16* Order = NULL;
    UINTN OrderSize = 0;
    if (EFI_ERROR(
            GetEfiGlobalVariable2(EFI_BOOT_ORDER_VARIABLE_NAME, (VOID**)&Order, &OrderSize))) {
        return;
    }
    for (UINTN Index = 0; Index < OrderSize / sizeof *Order && Choice->Volume == NULL; Index++) {
        CHAR16 Name[sizeof "Boot0000"];
        VOID* Entry = NULL;
        UINTN Size = 0;
        UnicodeSPrint(Name, sizeof Name, L"Boot%04X", Order[Index]);
        if (!EFI_ERROR(GetEfiGlobalVariable2(Name, &Entry, &Size))) {
            TakeEntry(Entry, Size, Path, Choice);
            FreePool(Entry);
        }
    }
    FreePool(Order);
}

/// What the firmware would have booted: one of its entries, or else a disk's usual loader.
STATIC VOID ChooseAsFirmware(OUT CHAR16* Path, OUT CHOICE* Choice) {
    STATIC CONST CHAR16* CONST Usual[] = {WINDOWS_LOADER, EFI_REMOVABLE_MEDIA_FILE_NAME};
    FollowBootOrder(Path, Choice);
    for (UINTN Index = 0; Index < ARRAY_SIZE(Usual) && Choice->Volume == NULL; Index++) {
        StrCpyS(Path, MAX_PATH_LENGTH + 1, Usual[Index]);
        Choice->Volume = OtherVolumeWith(Path);
    }
}

STATIC REFUSAL Choose(IN OUT SETTINGS* Settings, OUT CHOICE* Choice) {
    if (Settings->FindNext) {
        ChooseAsFirmware(Settings->Next, Choice);
        return Choice->Volume != NULL
                   ? NULL
                   : "no boot entry and no other disk has a loader: name one in `next`";
    }
    if (Settings->Next[0] == L'\0') {
        return NEXT_IS_MISSING;
    }
    switch (Settings->NextVolume) {
    case VolumeOwn:
        Choice->Volume = *OwnVolume();
        return NULL;
    case VolumeOther:
        Choice->Volume = OtherVolumeWith(Settings->Next);
        return Choice->Volume != NULL
                   ? NULL
                   : Refuse("no other volume has %s: correct `next`", Settings->Next);
    default:
        Choice->Volume = PartitionWith(&Settings->NextPartition, Settings->Next);
        return Choice->Volume != NULL
                   ? NULL
                   : Refuse("there is no partition %g with %s: correct `next_volume` or `next`",
                            &Settings->NextPartition, Settings->Next);
    }
}

STATIC EFI_STATUS Load(IN EFI_HANDLE Volume, IN CONST CHAR16* File, OUT EFI_HANDLE* Loaded) {
    if (IsThisLoader(Volume, File)) {
        return EFI_ALREADY_STARTED;
    }
    EFI_DEVICE_PATH_PROTOCOL* Path = FileDevicePath(Volume, File);
    if (Path == NULL) {
        return EFI_OUT_OF_RESOURCES;
    }
    CONST EFI_STATUS Status = gBS->LoadImage(FALSE, gImageHandle, Path, NULL, 0, Loaded);
    FreePool(Path);
    if (Status == EFI_SECURITY_VIOLATION) { // It is loaded all the same.
        gBS->UnloadImage(*Loaded);
    }
    return Status;
}

REFUSAL LoadNextLoader(IN OUT SETTINGS* Settings, OUT EFI_HANDLE* Next) {
    CHOICE Choice = {NULL};
    CONST REFUSAL Refusal = Choose(Settings, &Choice);
    if (Refusal != NULL) {
        return Refusal;
    }
    EFI_HANDLE Loaded = NULL;
    CONST EFI_STATUS Status = Load(Choice.Volume, Settings->Next, &Loaded);
    if (Status == EFI_SECURITY_VIOLATION || (Status == EFI_ACCESS_DENIED && IsSecureBootOn())) {
        return Refuse("Secure Boot does not allow %s: sign it with a key that the firmware trusts",
                      Settings->Next);
    }
    if (EFI_ERROR(Status)) {
        return Refuse("cannot load %s (%r): correct `next`", Settings->Next, Status);
    }
    if (Settings->NextOptions[0] != L'\0') {
        Choice.Options = Settings->NextOptions;
        Choice.OptionsSize = StrSize(Settings->NextOptions);
    }
    if (Choice.Options != NULL && Choice.OptionsSize != 0) {
        LoadedImageOf(Loaded)->LoadOptions = Choice.Options;
        LoadedImageOf(Loaded)->LoadOptionsSize = (UINT32)Choice.OptionsSize;
    }
    *Next = Loaded;
    return NULL;
}
