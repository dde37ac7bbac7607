/** @file
  Address spaces in the manner of Windows NT, as Microsoft describes it in public.

  The kernel lives in the upper half alone. It edits a process's tables only while that root is
  loaded, through an entry by which the root maps itself. Under KVA shadowing, user code runs on a
  second root, which repeats the lower half and has next to nothing of the kernel.
**/
#pragma once

#include "Topics.h"

typedef struct {
    UINT64 Root;
    UINT64 Shadow; // 0 for an administrator's process, which has none.
} NT_SPACE;

// NtSpaces.c
VOID StartNtPaging(VOID); // Call it and all below in the upper half.
UINT64 NewFrame(VOID);    // Zeroed.
NT_SPACE NewSpace(IN BOOLEAN HasShadow);
VOID FreeSpace(IN NT_SPACE Space); // Zeroes its roots, from whichever other space is loaded.

/// Loads a space's root, or the System process's for NULL. The rest act on that space.
VOID Attach(IN CONST NT_SPACE* Space OPTIONAL);
VOID MapPage(IN UINT64 Address, IN UINT64 Frame);
VOID DeleteUserHalf(IN UINT64 SharedFrame); // Frees every other frame.

/// Puts the root's lower entries in transition: they keep their frames, and are not present.
VOID TrimUserHalf(VOID);
BOOLEAN Untrim(IN UINT64 Address); // False if that was not why it faulted.

/// Runs user code until its system call or a page fault. Returns 0, or the address that faulted.
UINT64 RunThread(IN UINT64 Rip, IN UINT64 Argument);

// NtEntries.nasm
#pragma GCC visibility push(hidden)
extern CONST UINT8 gNtProgram[], gNtProgramEnd[]; // Adds 1 to the word that its argument points to.
extern CONST UINT8 gNtSystemCall[], gNtPageFault[];
#pragma GCC visibility pop

VOID EFIAPI CallInUpperHalf(IN WORK Work, IN UINT64 Alias);
UINT64 EFIAPI EnterUser(IN UINT64 Rip, IN UINT64 Argument, IN UINT64 UserCr3, IN UINT64 KernelCr3);
