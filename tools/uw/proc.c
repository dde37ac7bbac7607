#include "tools/uw/proc.h"

#include "tools/uw/errors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The fields of stat, as proc(5) numbers them, and the kernel's bits in FLAGS.
enum { STATE = 3, PARENT = 4, FLAGS = 9, THREADS = 20, SIZE = 23, RESIDENT = 24 };
enum { PF_FORKNOEXEC = 0x40, PF_KTHREAD = 0x200000 };

enum { PATH_SIZE = 24, STAT_SIZE = 1024, BATCH_SIZE = 32768 };

// The kernel works for each entry that fits, so the first batch ends where a skip may begin.
enum { FIRST_BATCH_SIZE = 96 };

static int proc = -1;
static dev_t device;
static off_t first_folder; // Seeking here skips the dozens of files that come before any process.

static struct {
    _Alignas(struct dirent64) char bytes[BATCH_SIZE];
    ssize_t size;
    ssize_t at;
    size_t wanted;
    off_t offset; // Of the next entry.
} batch;

static uint64_t decimal(const char* text) {
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; ++text) {
        value = 10 * value + (*text - '0');
    }
    return value;
}

static const struct dirent64* next_entry(void) {
    if (batch.at >= batch.size) {
        batch.at = 0;
        batch.size = getdents64(proc, batch.bytes, batch.wanted);
        batch.wanted = BATCH_SIZE;
        if (batch.size <= 0) {
            return NULL;
        }
    }
    const struct dirent64* entry = (const struct dirent64*)(batch.bytes + batch.at);
    batch.at += entry->d_reclen;
    batch.offset = entry->d_off;
    return entry;
}

static void seek(off_t offset, size_t wanted) {
    batch.offset = lseek(proc, offset, SEEK_SET);
    batch.size = 0;
    batch.wanted = wanted;
}

// An entry's d_off leads to the next one. That of the last file would name the first process of
// the moment, so a later one with a lower pid would be missed.
static off_t offset_of_last_file(void) {
    off_t last = 0;
    off_t next = 0;
    seek(0, BATCH_SIZE);
    for (const struct dirent64* entry = next_entry(); entry != NULL && decimal(entry->d_name) == 0;
         entry = next_entry()) {
        last = next;
        next = entry->d_off;
    }
    return last;
}

void open_proc(void) {
    struct stat status;
    char self[PATH_SIZE] = {0};
    proc = open("/proc", O_RDONLY | O_DIRECTORY);
    if (proc < 0 || fstat(proc, &status) != 0 ||
        readlinkat(proc, "self", self, sizeof self - 1) < 0 || (pid_t)decimal(self) != getpid()) {
        exit(
            fail("/proc is missing or belongs to another pid namespace: mount -t proc proc /proc"));
    }
    device = status.st_dev;
    first_folder = offset_of_last_file();
}

void rewind_folders(void) {
    seek(first_folder, FIRST_BATCH_SIZE);
}

void skip_to_folder(struct Folder folder) {
    seek(folder.offset, BATCH_SIZE);
}

bool next_folder(struct Folder* folder) {
    do {
        folder->offset = batch.offset;
        const struct dirent64* entry = next_entry();
        if (entry == NULL) {
            return false;
        }
        folder->pid = (pid_t)decimal(entry->d_name);
        folder->inode = entry->d_ino;
    } while (folder->pid == 0);
    return true;
}

// snprintf would cost a third as much as the system call.
static const char* stat_path(pid_t pid, char buffer[PATH_SIZE]) {
    static const char suffix[] = "/stat";
    char* path = memcpy(buffer + PATH_SIZE - sizeof suffix, suffix, sizeof suffix);
    for (; pid != 0; pid /= 10) {
        *--path = (char)('0' + pid % 10);
    }
    return path;
}

ino_t find_stat(pid_t pid) {
    char path[PATH_SIZE];
    struct stat status;
    const bool found = fstatat(proc, stat_path(pid, path), &status, 0) == 0;
    return found && status.st_dev == device ? status.st_ino : 0;
}

// A name may hold any byte, but no parenthesis comes after its closing one.
static bool parse_stat(const char* text, struct Stat* stat) {
    const char* name = strchr(text, '(');
    const char* name_end = strrchr(text, ')');
    if (name == NULL || name_end == NULL || name_end < name) {
        return false;
    }
    const char* fields[RESIDENT + 1];
    const char* at = name_end;
    for (int field = STATE; field <= RESIDENT; ++field) {
        at = strchr(at, ' ');
        if (at == NULL) {
            return false;
        }
        fields[field] = ++at;
    }
    const uint64_t flags = decimal(fields[FLAGS]);
    *stat = (struct Stat){
        .state = *fields[STATE],
        .parent = (pid_t)decimal(fields[PARENT]),
        .is_kernel_thread = (flags & PF_KTHREAD) != 0,
        .has_executed = (flags & PF_FORKNOEXEC) == 0,
        .threads = decimal(fields[THREADS]),
        .size = decimal(fields[SIZE]),
        .resident = decimal(fields[RESIDENT]),
    };
    const size_t length = name_end - ++name;
    memcpy(stat->name, name, length < sizeof stat->name ? length : sizeof stat->name - 1);
    return true;
}

bool read_stat(pid_t pid, struct Stat* stat) {
    char path[PATH_SIZE];
    // Whatever has just been mounted there must not block us.
    const int file = openat(proc, stat_path(pid, path), O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (file < 0) {
        return false;
    }
    char text[STAT_SIZE];
    const ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size > 0 ? size : 0] = '\0';
    return (pid_t)decimal(text) == pid && parse_stat(text, stat);
}
