// One call gives every process with its times, and needs no privilege. It is what the Task Manager
// shows.
#include "tools/uw/list.h"

#include "tools/uw/array.h"

#include <stdbool.h>
#include <string.h>
#include <windows.h>
#include <winternl.h>

enum { NANOSECONDS_A_UNIT = 100, IDLE_PID = 0, MOST_BYTES_A_WCHAR = 3 };

static const NTSTATUS BUFFER_IS_TOO_SHORT = (NTSTATUS)0xc0000004; // STATUS_INFO_LENGTH_MISMATCH

// It holds until the next call.
static const SYSTEM_PROCESS_INFORMATION* take_snapshot(void) {
    static void* buffer;
    static size_t capacity;
    for (;;) {
        ULONG needed = 0;
        const NTSTATUS status =
            NtQuerySystemInformation(SystemProcessInformation, buffer, capacity, &needed);
        if (NT_SUCCESS(status)) {
            return buffer;
        }
        if (status != BUFFER_IS_TOO_SHORT) {
            fprintf(stderr, "uw: Windows lists no processes (status %#lx): run outside a sandbox\n",
                    (unsigned long)status);
            exit(STATUS_FAILED);
        }
        buffer = reserve(buffer, &capacity, needed > capacity ? needed : capacity + 1, 1);
    }
}

static const SYSTEM_PROCESS_INFORMATION* next_of(const SYSTEM_PROCESS_INFORMATION* entry) {
    return entry->NextEntryOffset != 0 ? (const void*)((const char*)entry + entry->NextEntryOffset)
                                       : NULL;
}

static bool continues_a_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

// In UTF-8, and cut between two characters to the 15 bytes that Linux gives.
static void copy_name(struct UwProcess* process, UNICODE_STRING name) {
    enum { ROOM = sizeof process->name };
    char text[ROOM * MOST_BYTES_A_WCHAR + 1] = {0};
    const int length = (int)(name.Length / sizeof(WCHAR));
    WideCharToMultiByte(CP_UTF8, 0, name.Buffer, length < ROOM ? length : ROOM, text, sizeof text,
                        NULL, NULL);
    size_t size = ROOM - 1;
    while (size > 0 && continues_a_character(text[size])) {
        --size;
    }
    memcpy(process->name, text, size);
}

static int compare_pids(const void* first, const void* second) {
    const uint32_t one = ((const struct UwProcess*)first)->pid;
    const uint32_t other = ((const struct UwProcess*)second)->pid;
    return (one > other) - (one < other);
}

// The first snapshot finds the buffer's size.
void prepare_to_list(void) {
    take_snapshot();
}

// A process without threads has exited, and only a handle keeps it. A time of 0 does not show that
// one has never run, as it does on Linux: Windows charges whole clock ticks.
struct List list_processes(void) {
    static struct UwProcess* processes;
    static size_t capacity;
    size_t count = 0;
    for (const SYSTEM_PROCESS_INFORMATION* each = take_snapshot(); each != NULL;
         each = next_of(each)) {
        const uint32_t pid = (uintptr_t)each->UniqueProcessId;
        if (pid != IDLE_PID && each->NumberOfThreads != 0) {
            const uint64_t time = each->UserTime.QuadPart + each->KernelTime.QuadPart;
            processes = reserve(processes, &capacity, count + 1, sizeof *processes);
            processes[count] =
                (struct UwProcess){.pid = pid, .cpu_nanoseconds = time * NANOSECONDS_A_UNIT};
            copy_name(&processes[count++], each->ImageName);
        }
    }
    if (count != 0) {
        qsort(processes, count, sizeof *processes, compare_pids);
    }
    return (struct List){processes, count};
}
