// Reading /proc, with few system calls.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// A process as readdir gives it. When a pid is used again, its folder has another inode.
struct Folder {
    pid_t pid;
    ino_t inode;
    off_t offset;
};

// From /proc/PID/stat.
struct Stat {
    char name[16];
    char state;
    pid_t parent;
    bool is_kernel_thread;
    bool has_executed;
    uint64_t threads;
    uint64_t size;
    uint64_t resident;
};

// Exits if /proc is missing or belongs to another pid namespace.
void open_proc(void);

// Folders come by rising pid.
void rewind_folders(void);
void skip_to_folder(struct Folder folder);
bool next_folder(struct Folder* folder);

// The inode of /proc/PID/stat, or 0 if that is gone or lies on another file system.
ino_t find_stat(pid_t pid);

// Fails if the file cannot be read or describes another process.
bool read_stat(pid_t pid, struct Stat* stat);
