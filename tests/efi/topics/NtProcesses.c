/** @file
  Makes, runs and ends processes as Windows NT does, and reports the roots of each in the order of
  their exits. The test compares that with the log.
**/
#include "Nt.h"

#define PROCESSES 120
#define SLOTS 8
#define CALLS_A_TURN 20
#define VECTOR_SYSTEM_CALL 0x2e

#define IMAGE_ADDRESS 0x7ff712340000
#define HEAP_ADDRESS 0x1d456780000

typedef enum { UNUSED, RUNNING, EXITED } STAGE;

typedef struct {
    STAGE Stage;
    NT_SPACE Space;
    UINT64 Calls; // As the kernel has counted them. The process counts them too, in its heap.
} PROCESS;

STATIC PROCESS mProcesses[SLOTS];
STATIC UINT64 mImage; // The frame that all of them run.
STATIC UINTN mCreated;

STATIC struct {
    NT_SPACE Exited[PROCESSES];
    UINTN Exits, Miscounts, Calls, Failures, Trims, Visits;
} mStory;

STATIC UINTN Draw(IN UINTN Limit) {
    STATIC UINT64 State = 1;
    State = State * 6364136223846793005 + 1442695040888963407; // Knuth's, for MMIX.
    return (State >> 33) % Limit;
}

// The creator attaches to the new space, whose lower half is empty. It may fail, it may write the
// parameters there, or it may leave every page to be faulted in.
STATIC VOID Create(OUT PROCESS* Process) {
    CONST NT_SPACE Space = NewSpace(Draw(4) != 0);
    Attach(&Space);
    if (Draw(8) == 0) {
        Attach(NULL);
        FreeSpace(Space);
        mStory.Failures++;
        return;
    }
    if (Draw(2) == 0) {
        MapPage(HEAP_ADDRESS, NewFrame());
    }
    Attach(NULL);
    *Process = (PROCESS){RUNNING, Space, 0};
    mCreated++;
}

STATIC VOID RunTurn(IN OUT PROCESS* Process) {
    Attach(&Process->Space);
    for (CONST UINT64 Goal = Process->Calls + CALLS_A_TURN; Process->Calls < Goal;) {
        CONST UINT64 Fault = RunThread(IMAGE_ADDRESS, HEAP_ADDRESS);
        if (Fault == 0) {
            Process->Calls++;
        } else if (!Untrim(Fault)) {
            MapPage(Fault, Fault == IMAGE_ADDRESS ? mImage : NewFrame());
        }
    }
}

// The last thread deletes the user half from within. The roots stay until the last handle closes.
STATIC VOID End(IN OUT PROCESS* Process) {
    RunTurn(Process);
    mStory.Miscounts += *(volatile UINT64*)HEAP_ADDRESS != Process->Calls;
    mStory.Calls += Process->Calls;
    mStory.Exited[mStory.Exits++] = Process->Space;
    DeleteUserHalf(mImage);
    Process->Stage = EXITED;
}

STATIC VOID Advance(IN OUT PROCESS* Process) {
    CONST UINTN Choice = Draw(8);
    if (Process->Stage == UNUSED) {
        if (mCreated < PROCESSES) {
            Create(Process);
        }
    } else if (Choice == 0) { // As when another process asks about it, alive or not.
        Attach(&Process->Space);
        Attach(NULL);
        mStory.Visits++;
    } else if (Process->Stage == EXITED) {
        Attach(NULL);
        FreeSpace(Process->Space);
        Process->Stage = UNUSED;
    } else if (Choice == 1 && Process->Calls != 0) {
        Attach(&Process->Space);
        TrimUserHalf();
        Attach(NULL);
        mStory.Trims++;
    } else if (Choice == 2) {
        End(Process);
    } else {
        RunTurn(Process);
    }
}

STATIC VOID RunSystem(VOID) {
    StartNtPaging();
    mImage = NewFrame();
    CopyMem((VOID*)(KERNEL_ALIAS + mImage), gNtProgram, (UINTN)gNtProgramEnd - (UINTN)gNtProgram);
    while (mStory.Exits < PROCESSES) {
        Advance(&mProcesses[Draw(SLOTS)]);
    }
    AsmWriteCr3(gKernelRoot);
}

/// Has the CPU find its tables, and the kernel's stack, at this distance from their frames.
STATIC VOID MoveTables(IN UINT64 Distance) {
    IA32_DESCRIPTOR Idt;
    AsmReadIdtr(&Idt);
    AsmWriteIdtr(&(IA32_DESCRIPTOR){Idt.Limit, (UINT32)Idt.Base + Distance});
    AsmWriteGdtr(&(IA32_DESCRIPTOR){gGdt.Limit, gGdt.Base + Distance});
    UINT64* Task = (UINT64*)(gGdt.Base + TASK_SELECTOR);
    Task[0] = SystemDescriptor(&gTask, sizeof gTask, AVAILABLE_TASK);
    Task[1] = Distance >> 32;
    AsmWriteTr(TASK_SELECTOR);
    gTask.KernelStack = (UINT32)gTask.KernelStack + Distance;
}

VOID TryNtProcesses(VOID) {
    SetGate(EXCEPT_X64_PAGE_FAULT, KERNEL_ALIAS + (UINT64)gNtPageFault, KERNEL_CODE, FALSE);
    SetGate(VECTOR_SYSTEM_CALL, KERNEL_ALIAS + (UINT64)gNtSystemCall, KERNEL_CODE, FALSE);
    MoveTables(KERNEL_ALIAS);
    Mark("nt");
    CallInUpperHalf(RunSystem, KERNEL_ALIAS);
    MoveTables(0);
    SetGate(EXCEPT_X64_PAGE_FAULT, HandlerOf(EXCEPT_X64_PAGE_FAULT), KERNEL_CODE, FALSE);
    SetGate(VECTOR_SYSTEM_CALL, HandlerOf(VECTOR_SYSTEM_CALL), KERNEL_CODE, FALSE);

    for (UINTN Index = 0; Index < mStory.Exits; Index++) {
        Report("nt.exit.%lu %lx %lx", Index, mStory.Exited[Index].Root,
               mStory.Exited[Index].Shadow);
    }
    ReportValue("nt.miscounts", mStory.Miscounts);
    ReportValue("nt.calls", mStory.Calls);
    ReportValue("nt.failures", mStory.Failures);
    ReportValue("nt.trims", mStory.Trims);
    ReportValue("nt.visits", mStory.Visits);
}
