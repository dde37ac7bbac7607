// `disk-command discard|zero DEVICE SECTOR COUNT`: has the drive do that, with no data from here.
// `disk-command unknown DEVICE`: gives it a command whose effect the hypervisor does not follow.

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/hdreg.h>
#include <linux/nvme_ioctl.h>
#include <sys/ioctl.h>

enum { SECTOR = 512, NVME_FORMAT = 0x80, ATA_SMART = 0xb0, SMART_ON = 0xd8 };

int main(int argc, char** argv) {
    REQUIRE(argc == 3 || argc == 5);
    const int file = open(argv[2], O_RDWR);
    REQUIRE(file >= 0);
    if (argc == 5) {
        const uint64_t range[] = {SECTOR * number(argv[3]), SECTOR * number(argv[4])};
        REQUIRE(ioctl(file, strcmp(argv[1], "zero") == 0 ? BLKZEROOUT : BLKDISCARD, range) == 0);
    } else if (strstr(argv[2], "nvme") != NULL) {
        struct nvme_admin_cmd format = {.opcode = NVME_FORMAT, .nsid = 1};
        REQUIRE(ioctl(file, NVME_IOCTL_ADMIN_CMD, &format) == 0);
    } else {
        unsigned char smart[] = {ATA_SMART, 0, SMART_ON, 0};
        REQUIRE(ioctl(file, HDIO_DRIVE_CMD, smart) == 0);
    }
    return 0;
}
