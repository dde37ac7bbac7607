// file-state FILE: prints, from the disk, all of a file that `change` can change, or `gone`.
#include "tests/programs/guest.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

// FNV-1a, which costs the emulator far less than a cryptographic hash.
static const uint64_t FNV_BASIS = 0xcbf29ce484222325, FNV_PRIME = 0x100000001b3;

static unsigned char buffer[XATTR_SIZE_MAX];

static uint64_t hash_buffer(uint64_t hash, ssize_t size) {
    REQUIRE(size >= 0);
    for (ssize_t i = 0; i < size; ++i) {
        hash = (hash ^ buffer[i]) * FNV_PRIME;
    }
    return hash;
}

static void drop_caches(void) {
    sync();
    REQUIRE(write(open("/proc/sys/vm/drop_caches", O_WRONLY), "3", 1) == 1);
}

static void print_content(int fd) {
    uint64_t hash = FNV_BASIS;
    for (ssize_t size = 0; (size = read(fd, buffer, sizeof buffer)) != 0;) {
        hash = hash_buffer(hash, size);
    }
    printf("content=%016lx", hash);
}

static void print_inode(int fd) {
    struct stat status;
    int flags = 0;
    REQUIRE(fstat(fd, &status) == 0 && ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0);
    printf(" size=%ld inode=%lu links=%lu mode=%o owner=%u:%u mtime=%ld.%09ld flags=%x",
           status.st_size, status.st_ino, status.st_nlink, status.st_mode, status.st_uid,
           status.st_gid, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, flags);
}

static void print_attributes(int fd) {
    static char names[XATTR_LIST_MAX];
    const ssize_t size = flistxattr(fd, names, sizeof names);
    REQUIRE(size >= 0);
    for (const char* name = names; name < names + size; name += strlen(name) + 1) {
        printf(" %s=%016lx", name,
               hash_buffer(FNV_BASIS, fgetxattr(fd, name, buffer, sizeof buffer)));
    }
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    drop_caches();
    const int fd = open(argv[1], O_RDONLY);
    if (fd < 0) {
        REQUIRE(errno == ENOENT);
        puts("gone");
        return 0;
    }
    print_content(fd);
    print_inode(fd);
    print_attributes(fd);
    putchar('\n');
    return 0;
}
