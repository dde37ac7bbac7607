/** @file
  Files on the firmware's volumes, above all on the one that the loader was started from.
**/
#include "Loader.h"

#include <Library/DevicePathLib.h>
#include <Protocol/SimpleFileSystem.h>

#define MAX_FILE_SIZE SIZE_16MB

EFI_LOADED_IMAGE_PROTOCOL* LoadedImageOf(IN EFI_HANDLE Handle) {
    VOID* Loaded = NULL;
    gBS->HandleProtocol(Handle, &gEfiLoadedImageProtocolGuid, &Loaded); // Every image has it.
    return Loaded;
}

EFI_HANDLE* OwnVolume(VOID) {
    return &LoadedImageOf(gImageHandle)->DeviceHandle;
}

EFI_STATUS GetFilePath(IN CONST EFI_DEVICE_PATH_PROTOCOL* Nodes, OUT CHAR16* Path) {
    UINTN Length = 0;
    for (CONST EFI_DEVICE_PATH_PROTOCOL* Node = Nodes; Node != NULL && !IsDevicePathEnd(Node);
         Node = NextDevicePathNode(Node)) {
        if (DevicePathType(Node) != MEDIA_DEVICE_PATH ||
            DevicePathSubType(Node) != MEDIA_FILEPATH_DP) {
            continue;
        }
        CONST UINTN Bytes = DevicePathNodeLength(Node) - SIZE_OF_FILEPATH_DEVICE_PATH;
        if (Length + Bytes / sizeof(CHAR16) + 2 > MAX_PATH_LENGTH) {
            return EFI_BAD_BUFFER_SIZE;
        }
        Path[Length++] = L'\\';
        CopyMem(&Path[Length], (CONST UINT8*)Node + SIZE_OF_FILEPATH_DEVICE_PATH, Bytes);
        Path[Length + Bytes / sizeof(CHAR16)] = L'\0';
        Length = StrLen(Path);
    }
    if (Length == 0) {
        return EFI_NOT_FOUND;
    }
    PathCleanUpDirectories(Path);
    return EFI_SUCCESS;
}

EFI_STATUS GetOwnPath(OUT CHAR16* Path) {
    return GetFilePath(LoadedImageOf(gImageHandle)->FilePath, Path);
}

STATIC EFI_STATUS OpenFile(IN EFI_HANDLE Volume, IN CHAR16* Path, OUT EFI_FILE_PROTOCOL** File) {
    EFI_SIMPLE_FILE_SYSTEM_PROTOCOL* System = NULL;
    EFI_FILE_PROTOCOL* Root = NULL;
    EFI_STATUS Status =
        gBS->HandleProtocol(Volume, &gEfiSimpleFileSystemProtocolGuid, (VOID**)&System);
    Status = EFI_ERROR(Status) ? Status : System->OpenVolume(System, &Root);
    if (!EFI_ERROR(Status)) {
        Status = Root->Open(Root, File, Path, EFI_FILE_MODE_READ, 0);
        Root->Close(Root);
    }
    return Status;
}

STATIC EFI_STATUS ReadWhole(IN EFI_FILE_PROTOCOL* File, OUT VOID** Data, OUT UINTN* Size) {
    UINT64 End = 0;
    EFI_STATUS Status = File->SetPosition(File, MAX_UINT64);
    Status = EFI_ERROR(Status) ? Status : File->GetPosition(File, &End);
    Status = EFI_ERROR(Status) ? Status : File->SetPosition(File, 0);
    if (EFI_ERROR(Status) || End > MAX_FILE_SIZE) {
        return EFI_ERROR(Status) ? Status : EFI_BAD_BUFFER_SIZE;
    }
    VOID* Buffer = AllocatePool(End + 1);
    if (Buffer == NULL) {
        return EFI_OUT_OF_RESOURCES;
    }
    UINTN Read = End;
    Status = File->Read(File, &Read, Buffer);
    if (EFI_ERROR(Status)) {
        FreePool(Buffer);
        return Status;
    }
    *Data = Buffer;
    *Size = Read;
    return EFI_SUCCESS;
}

EFI_STATUS ReadOwnFile(IN CONST CHAR16* Sibling OPTIONAL, OUT VOID** Data, OUT UINTN* Size) {
    CHAR16 Path[MAX_PATH_LENGTH + 1];
    EFI_STATUS Status = GetOwnPath(Path);
    if (!EFI_ERROR(Status) && Sibling != NULL) {
        PathRemoveLastItem(Path);
        Status = StrCatS(Path, ARRAY_SIZE(Path), Sibling);
    }
    if (EFI_ERROR(Status)) {
        return Status;
    }

    EFI_FILE_PROTOCOL* File = NULL;
    Status = OpenFile(*OwnVolume(), Path, &File);
    if (!EFI_ERROR(Status)) {
        Status = ReadWhole(File, Data, Size);
        File->Close(File);
    }
    return Status;
}

BOOLEAN HasFile(IN EFI_HANDLE Volume, IN CHAR16* Path) {
    EFI_FILE_PROTOCOL* File = NULL;
    if (EFI_ERROR(OpenFile(Volume, Path, &File))) {
        return FALSE;
    }
    File->Close(File);
    return TRUE;
}
