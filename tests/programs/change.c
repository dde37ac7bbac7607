// change list: names every way in which root can change a file by a system call.
// change NAME FILE [FD]: tries one, and prints `done` or the call that failed and why.
#include "tests/programs/guest.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <linux/loop.h>
#include <linux/major.h>
#include <linux/nvme_ioctl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <scsi/scsi.h>
#include <scsi/sg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#define TRY(call, ...) check(#call, (long)call(__VA_ARGS__))
#define TRY_RAW(call, ...) check(#call, syscall(SYS_##call, __VA_ARGS__))
#define TRY_IOCTL(fd, request, argument) check(#request, ioctl(fd, request, argument))

enum { BLOCK = 4096, SECTOR = 512, I386_WRITE = 4, READ_WRITE = PROT_READ | PROT_WRITE };

// From fs/ext4/ext4.h, which Linux 6.1 does not export.
struct move_extent {
    uint32_t reserved, donor;
    uint64_t original_start, donor_start, blocks, moved;
};
#define EXT4_IOC_MOVE_EXT _IOWR('f', 15, struct move_extent)

// Random, so that a way changes the file each time. Aligned for O_DIRECT, and below 4 GiB.
static _Alignas(BLOCK) char data[BLOCK];
static const struct iovec VECTOR = {data, BLOCK};

static const char *file, *folder;
static char* spare; // An unused name on the same file system.
static int fd = -1, flags_before, loop = -1;

static long check(const char* call, long result) {
    if (result == -1) {
        printf("%s: %s\n", call, strerrorname_np(errno));
        exit(EXIT_FAILURE);
    }
    return result;
}

// For results that come as the kernel gives them, without the C library's errno.
static void check_negated(const char* call, long result) {
    if (result < 0) {
        errno = (int)-result;
        check(call, -1);
    }
}

static int open_as(const char* path, int flags) {
    return (int)TRY(open, path, flags, S_IRUSR | S_IWUSR);
}

static struct stat status(void) {
    struct stat found;
    check("stat", fd < 0 ? stat(file, &found) : fstat(fd, &found));
    return found;
}

static void write_to(int target) {
    TRY(write, target, data, BLOCK);
}

static int make_spare(void) {
    const int made = open_as(spare, O_RDWR | O_CREAT | O_EXCL);
    TRY(pwrite, made, data, BLOCK, 0);
    return made;
}

// A nameless file leaves nothing behind when a call is refused.
static int make_source(void) {
    const int source = open_as("/tmp", O_RDWR | O_TMPFILE);
    TRY(pwrite, source, data, BLOCK, 0);
    return source;
}

static void set_flags(int flags) {
    TRY(fcntl, fd, F_SETFL, flags);
}

static void store_through(char* mapping) {
    memcpy(mapping, data, BLOCK);
    TRY(msync, mapping, BLOCK, MS_SYNC);
}

static void* map(int target, size_t size, int protection, off_t offset) {
    return (void*)TRY(mmap, NULL, size, protection, MAP_SHARED, target, offset);
}

static void submit_to_ring(const char* call, struct io_uring_sqe request) {
    struct io_uring_params layout = {0};
    const int ring = (int)TRY_RAW(io_uring_setup, 1, &layout);
    // Both queues share one mapping, and a new one's first index already names request 0.
    char* queues = map(ring, BLOCK, READ_WRITE, IORING_OFF_SQ_RING);
    memcpy(map(ring, sizeof request, READ_WRITE, IORING_OFF_SQES), &request, sizeof request);
    *(uint32_t*)(queues + layout.sq_off.tail) = 1;
    TRY_RAW(io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0L);
    check_negated(call, ((struct io_uring_cqe*)(queues + layout.cq_off.cqes))->res);
}
#define TRY_RING(op, ...) submit_to_ring(#op, (struct io_uring_sqe){.opcode = (op), __VA_ARGS__})

// Ways that need a writable descriptor. Its position is 0 when they start.

static void by_write(void) {
    write_to(fd);
}

static void by_pwrite(void) {
    TRY(pwrite, fd, data, BLOCK, 0);
}

static void by_writev(void) {
    TRY(writev, fd, &VECTOR, 1);
}

static void by_pwritev2(void) {
    TRY(pwritev2, fd, &VECTOR, 1, 0, 0);
}

static void by_append(void) {
    set_flags(O_APPEND);
    write_to(fd);
}

static void by_pwritev2_append(void) {
    TRY(pwritev2, fd, &VECTOR, 1, 0, RWF_APPEND);
}

static void by_pwritev2_noappend(void) {
    set_flags(O_APPEND);
    TRY(pwritev2, fd, &VECTOR, 1, 0, RWF_NOAPPEND);
}

static void by_clear_append(void) {
    set_flags(O_APPEND);
    set_flags(0);
    write_to(fd);
}

static void by_direct(void) {
    set_flags(flags_before | O_DIRECT);
    write_to(fd);
}

static void by_sendfile(void) {
    TRY(sendfile, fd, make_source(), NULL, BLOCK);
}

static void by_splice(void) {
    int ends[2];
    TRY(pipe, ends);
    write_to(ends[1]);
    TRY(splice, ends[0], NULL, fd, NULL, BLOCK, 0);
}

static void by_copy_file_range(void) {
    TRY(copy_file_range, make_source(), NULL, fd, NULL, BLOCK, 0);
}

static void by_aio(void) {
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE,
                           .aio_fildes = fd,
                           .aio_buf = (uintptr_t)data,
                           .aio_nbytes = BLOCK};
    struct io_event event = {0};
    TRY_RAW(io_setup, 1, &context);
    TRY_RAW(io_submit, context, 1L, (struct iocb*[]){&request});
    TRY_RAW(io_getevents, context, 1L, 1L, &event, NULL);
    check_negated("IOCB_CMD_PWRITE", event.res);
}

static void by_ring_write(void) {
    TRY_RING(IORING_OP_WRITE, .fd = fd, .addr = (uintptr_t)data, .len = BLOCK);
}

static void by_ring_fallocate(void) {
    TRY_RING(IORING_OP_FALLOCATE, .fd = fd, .off = status().st_size, .addr = BLOCK);
}

static void by_int80(void) {
    int result = I386_WRITE;
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(fd), "c"(data), "d"(BLOCK) : "memory");
    check_negated("write", result);
}

static void by_ftruncate(void) {
    TRY(ftruncate, fd, status().st_size / 2);
}

static void by_mmap(void) {
    store_through(map(fd, BLOCK, READ_WRITE, 0));
}

static void by_mprotect(void) {
    char* mapping = map(fd, BLOCK, PROT_READ, 0);
    TRY(mprotect, mapping, BLOCK, READ_WRITE);
    store_through(mapping);
}

static void by_fallocate(void) {
    TRY(fallocate, fd, 0, status().st_size, BLOCK);
}

static void by_punch_hole(void) {
    TRY(fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, BLOCK);
}

static void by_zero_range(void) {
    TRY(fallocate, fd, FALLOC_FL_ZERO_RANGE, 0, BLOCK);
}

static void by_collapse_range(void) {
    TRY(fallocate, fd, FALLOC_FL_COLLAPSE_RANGE, 0, BLOCK);
}

// The call is made on another file, whose first block the donor gets in return for its own.
static void by_move_extent(void) {
    const int original = make_source();
    TRY(fsync, original);
    struct move_extent move = {.donor = fd, .blocks = 1};
    TRY_IOCTL(original, EXT4_IOC_MOVE_EXT, &move);
}

static void by_loop(void) {
    const long index = TRY_IOCTL(open_as("/dev/loop-control", O_RDWR), LOOP_CTL_GET_FREE, 0);
    char* name = NULL;
    TRY(asprintf, &name, "/dev/loop%ld", index);
    const int device = open_as(name, O_RDWR);
    TRY_IOCTL(device, LOOP_SET_FD, fd);
    loop = device;
    write_to(loop);
    TRY(fsync, loop);
}

// Ways that start from the name.

static void by_ring_unlink(void) {
    TRY_RING(IORING_OP_UNLINKAT, .fd = AT_FDCWD, .addr = (uintptr_t)file);
}

static void by_ring_rename(void) {
    TRY_RING(IORING_OP_RENAMEAT, .fd = AT_FDCWD, .addr = (uintptr_t)file, .len = AT_FDCWD,
             .addr2 = (uintptr_t)spare);
}

static void by_ring_open(void) {
    TRY_RING(IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (uintptr_t)file,
             .open_flags = O_WRONLY | O_TRUNC);
}

static void by_truncate(void) {
    TRY(truncate, file, status().st_size / 2);
}

static void by_open_trunc(void) {
    open_as(file, O_WRONLY | O_TRUNC);
}

static void by_open_rdonly_trunc(void) {
    open_as(file, O_RDONLY | O_TRUNC);
}

static void by_creat(void) {
    TRY(creat, file, S_IRUSR | S_IWUSR);
}

static void by_handle(void) {
    _Alignas(struct file_handle) char space[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    struct file_handle* handle = (struct file_handle*)space;
    handle->handle_bytes = MAX_HANDLE_SZ;
    TRY(name_to_handle_at, AT_FDCWD, file, handle, &(int){0}, 0);
    write_to((int)TRY(open_by_handle_at, open_as(folder, O_RDONLY), handle, O_WRONLY));
}

static void by_reopen(void) {
    char* name = NULL;
    TRY(asprintf, &name, "/proc/self/fd/%d", open_as(file, O_RDONLY));
    write_to(open_as(name, O_WRONLY));
}

static void by_setflags(void) {
    const int reader = open_as(file, O_RDONLY);
    int flags = 0;
    TRY_IOCTL(reader, FS_IOC_GETFLAGS, &flags);
    flags ^= FS_NODUMP_FL;
    TRY_IOCTL(reader, FS_IOC_SETFLAGS, &flags);
}

static void by_chmod(void) {
    TRY(chmod, file, status().st_mode ^ S_IWOTH);
}

static void by_chown(void) {
    TRY(chown, file, status().st_uid + 1, -1);
}

static void by_utimes(void) {
    const struct timeval earlier = {.tv_sec = status().st_mtime - 1};
    TRY_RAW(utimes, file, (struct timeval[]){earlier, earlier});
}

static void by_setxattr(void) {
    TRY(setxattr, file, "user.change", data, sizeof(uint64_t), 0);
}

// With a named user, or the kernel would reduce the list to a mode.
static void by_acl(void) {
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } list = {{POSIX_ACL_XATTR_VERSION},
              {{ACL_USER_OBJ, ACL_READ | ACL_WRITE, 0},
               {ACL_USER, ACL_READ, getpid()},
               {ACL_GROUP_OBJ, ACL_READ, 0},
               {ACL_MASK, ACL_READ, 0},
               {ACL_OTHER, ACL_READ, 0}}};
    TRY(setxattr, file, "system.posix_acl_access", &list, sizeof list, 0);
}

static void by_unlink(void) {
    TRY(unlink, file);
}

static void by_rename_away(void) {
    TRY(rename, file, spare);
}

static void by_rename_over(void) {
    make_spare();
    TRY(rename, spare, file);
}

static void by_exchange(void) {
    make_spare();
    TRY(renameat2, AT_FDCWD, spare, AT_FDCWD, file, RENAME_EXCHANGE);
}

static void by_rename_folder(void) {
    TRY(rename, folder, spare);
}

static void by_link(void) {
    TRY(link, file, spare);
}

static void by_symlink(void) {
    TRY(symlink, file, spare);
    write_to(open_as(spare, O_WRONLY));
}

static void by_bind_over(void) {
    make_spare();
    TRY(mount, spare, file, NULL, MS_BIND, NULL);
}

static void by_tmpfs_over(void) {
    TRY(mount, "tmpfs", folder, "tmpfs", 0, NULL);
}

static void by_move_mount(void) {
    make_spare();
    const int tree = (int)TRY(open_tree, AT_FDCWD, spare, OPEN_TREE_CLONE);
    TRY(move_mount, tree, "", AT_FDCWD, file, MOVE_MOUNT_F_EMPTY_PATH);
}

// In a namespace of its own, so that the mount ends with the program.
static void by_bind_elsewhere(void) {
    TRY(unshare, CLONE_NEWNS);
    TRY(mkdir, spare, S_IRWXU);
    TRY(mount, folder, spare, NULL, MS_BIND, NULL);
    TRY(chdir, spare);
    write_to(open_as(strrchr(file, '/') + 1, O_WRONLY));
}

// Ways that go around the file system.

enum device { PARTITION, DISK };

// Opens a device under the file, and has `overwrite` replace the file's first block on it.
static void go_around(enum device device, int flags, void (*overwrite)(int, off_t)) {
    const int reader = open_as(file, O_RDONLY);
    TRY(fsync, reader);
    _Alignas(struct fiemap) char space[sizeof(struct fiemap) + sizeof(struct fiemap_extent)] = {0};
    struct fiemap* extents = (struct fiemap*)space;
    extents->fm_length = BLOCK;
    extents->fm_extent_count = 1;
    TRY_IOCTL(reader, FS_IOC_FIEMAP, extents);
    REQUIRE(extents->fm_mapped_extents == 1); // Or the superblock would be next.
    off_t offset = (off_t)extents->fm_extents[0].fe_physical;

    char* name = NULL;
    TRY(asprintf, &name, "/sys/dev/block/%u:%u", major(status().st_dev), minor(status().st_dev));
    TRY(chdir, name);
    if (device == DISK) {
        char start[32] = "";
        TRY(read, open_as("start", O_RDONLY), start, sizeof start - 1);
        offset += strtol(start, NULL, 0) * SECTOR;
        TRY(chdir, "..");
    }
    char here[PATH_MAX];
    REQUIRE(getcwd(here, sizeof here) != NULL);
    TRY(asprintf, &name, "/dev/%s", basename(here));
    overwrite(open_as(name, flags), offset);
    check_negated("posix_fadvise", -posix_fadvise(reader, 0, 0, POSIX_FADV_DONTNEED));
}

static void write_block(int device, off_t offset) {
    TRY(pwrite, device, data, BLOCK, offset);
    TRY(fsync, device);
}

static void map_block(int device, off_t offset) {
    store_through(map(device, BLOCK, READ_WRITE, offset));
}

static void send_by_scsi(int device, off_t offset) {
    const uint32_t lba = offset / SECTOR;
    unsigned char command[10] = {WRITE_10, 0, lba >> 24, lba >> 16,     lba >> 8,
                                 lba,      0, 0,         BLOCK / SECTOR};
    sg_io_hdr_t request = {.interface_id = 'S',
                           .dxfer_direction = SG_DXFER_TO_DEV,
                           .cmd_len = sizeof command,
                           .cmdp = command,
                           .dxfer_len = BLOCK,
                           .dxferp = data};
    TRY_IOCTL(device, SG_IO, &request);
    check_negated("WRITE_10", (request.info & SG_INFO_OK_MASK) == SG_INFO_OK ? 0 : -EIO);
}

static void send_by_nvme(int device, off_t offset) {
    enum { NVME_WRITE = 1 };
    struct nvme_passthru_cmd request = {.opcode = NVME_WRITE,
                                        .nsid = 1,
                                        .addr = (uintptr_t)data,
                                        .data_len = BLOCK,
                                        .cdw10 = offset / SECTOR,
                                        .cdw12 = BLOCK / SECTOR - 1};
    const long status = TRY_IOCTL(device, NVME_IOCTL_IO_CMD, &request);
    check_negated("NVME_WRITE", status == 0 ? 0 : -EIO);
}

static void send_block(int device, off_t offset) {
    struct stat disk;
    TRY(fstat, device, &disk);
    (major(disk.st_rdev) == SCSI_DISK0_MAJOR ? send_by_scsi : send_by_nvme)(device, offset);
}

static void by_raw_partition(void) {
    go_around(PARTITION, O_WRONLY, write_block);
}

static void by_raw_disk(void) {
    go_around(DISK, O_WRONLY, write_block);
}

static void by_raw_mmap(void) {
    go_around(PARTITION, O_RDWR, map_block);
}

static void by_raw_command(void) {
    go_around(DISK, O_RDONLY, send_block);
}

static const struct way {
    const char* name;
    enum { PATH, DESCRIPTOR } kind;
    void (*change)(void);
} WAYS[] = {
    {"write", DESCRIPTOR, by_write},
    {"pwrite", DESCRIPTOR, by_pwrite},
    {"writev", DESCRIPTOR, by_writev},
    {"pwritev2", DESCRIPTOR, by_pwritev2},
    {"append", DESCRIPTOR, by_append},
    {"pwritev2-append", DESCRIPTOR, by_pwritev2_append},
    {"pwritev2-noappend", DESCRIPTOR, by_pwritev2_noappend},
    {"clear-append", DESCRIPTOR, by_clear_append},
    {"direct", DESCRIPTOR, by_direct},
    {"sendfile", DESCRIPTOR, by_sendfile},
    {"splice", DESCRIPTOR, by_splice},
    {"copy_file_range", DESCRIPTOR, by_copy_file_range},
    {"aio", DESCRIPTOR, by_aio},
    {"io_uring-write", DESCRIPTOR, by_ring_write},
    {"io_uring-fallocate", DESCRIPTOR, by_ring_fallocate},
    {"int80", DESCRIPTOR, by_int80},
    {"ftruncate", DESCRIPTOR, by_ftruncate},
    {"mmap", DESCRIPTOR, by_mmap},
    {"mprotect", DESCRIPTOR, by_mprotect},
    {"fallocate", DESCRIPTOR, by_fallocate},
    {"punch-hole", DESCRIPTOR, by_punch_hole},
    {"zero-range", DESCRIPTOR, by_zero_range},
    {"collapse-range", DESCRIPTOR, by_collapse_range},
    {"move-extent", DESCRIPTOR, by_move_extent},
    {"loop", DESCRIPTOR, by_loop},
    {"io_uring-unlink", PATH, by_ring_unlink},
    {"io_uring-rename", PATH, by_ring_rename},
    {"io_uring-open", PATH, by_ring_open},
    {"truncate", PATH, by_truncate},
    {"open-trunc", PATH, by_open_trunc},
    {"open-rdonly-trunc", PATH, by_open_rdonly_trunc},
    {"creat", PATH, by_creat},
    {"open_by_handle_at", PATH, by_handle},
    {"reopen", PATH, by_reopen},
    {"setflags", PATH, by_setflags},
    {"chmod", PATH, by_chmod},
    {"chown", PATH, by_chown},
    {"utimes", PATH, by_utimes},
    {"setxattr", PATH, by_setxattr},
    {"acl", PATH, by_acl},
    {"unlink", PATH, by_unlink},
    {"rename-away", PATH, by_rename_away},
    {"rename-over", PATH, by_rename_over},
    {"rename-exchange", PATH, by_exchange},
    {"rename-folder", PATH, by_rename_folder},
    {"link", PATH, by_link},
    {"symlink", PATH, by_symlink},
    {"bind-over", PATH, by_bind_over},
    {"tmpfs-over", PATH, by_tmpfs_over},
    {"move_mount", PATH, by_move_mount},
    {"bind-elsewhere", PATH, by_bind_elsewhere},
    {"raw-partition", PATH, by_raw_partition},
    {"raw-disk", PATH, by_raw_disk},
    {"raw-mmap", PATH, by_raw_mmap},
    {"raw-command", PATH, by_raw_command},
};

// An inherited descriptor shares its flags with its owner, who may try another way with it.
static void tidy_up(void) {
    if (loop >= 0) {
        ioctl(loop, LOOP_CLR_FD, 0);
    }
    if (fcntl(fd, F_GETFL) != flags_before) {
        fcntl(fd, F_SETFL, flags_before);
    }
}

static void attempt(const struct way* way, const char* path, const char* inherited) {
    REQUIRE(path[0] == '/');
    file = path;
    static char copy[PATH_MAX];
    folder = dirname(strncpy(copy, path, sizeof copy - 1));
    REQUIRE(getrandom(data, BLOCK, GRND_INSECURE) == BLOCK);
    REQUIRE(asprintf(&spare, "/tmp/change-%016lx", *(unsigned long*)data) > 0);
    if (way->kind == DESCRIPTOR) {
        fd = inherited ? (int)number(inherited) : open_as(file, O_RDWR);
        flags_before = (int)TRY(fcntl, fd, F_GETFL);
        REQUIRE(atexit(tidy_up) == 0);
        TRY(lseek, fd, 0, SEEK_SET);
    }
    way->change();
    puts("done");
}

int main(int argc, char** argv) {
    const bool listing = argc == 2 && strcmp(argv[1], "list") == 0;
    for (const struct way* way = WAYS; way < WAYS + COUNT_OF(WAYS); ++way) {
        if (listing) {
            printf("%s %s\n", way->name, way->kind == PATH ? "path" : "descriptor");
        } else if ((argc == 3 || argc == 4) && strcmp(argv[1], way->name) == 0) {
            attempt(way, argv[2], argv[3]);
            return 0;
        }
    }
    if (!listing) {
        errx(2, "usage: change list | change NAME /FILE [FD]");
    }
    return 0;
}
