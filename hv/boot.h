// The contract between the UEFI loader, which is C, and the hypervisor image.
#pragma once

// NOLINTBEGIN(modernize-use-using): this header is also C.

#define UW_CALL __attribute__((ms_abi))

#define UW_SHA256_SIZE 32
#define UW_MAX_MACHINE_NAME 64
#define UW_MAX_RAM_RANGES 128
#define UW_MAX_CPUS 1024
#define UW_MAX_ANNEXES 8
#define UW_MAX_EXEMPT 4
#define UW_MAX_IO_APICS 16
#define UW_LINK_KEY_SIZE 32

// Neither EDK II nor a C library is common to both sides, so the compiler's own types serve.
typedef __UINT8_TYPE__ UwU8;
typedef __UINT16_TYPE__ UwU16;
typedef __UINT32_TYPE__ UwU32;
typedef __UINT64_TYPE__ UwU64;

typedef struct {
    UwU64 start;
    UwU64 size;
} UwRange;

// ACPI's fixed power registers. A port that the machine lacks is 0.
typedef struct {
    UwU16 control_port[2]; // PM1a and PM1b
    UwU16 status_port[2];
    UwU8 off_types[2]; // Bit N is set if sleep type N is S4 or S5, which end in a fresh boot.
} UwPower;

// The timers that ACPI describes. An address or port that the machine lacks is 0.
typedef struct {
    UwU64 hpet_address;
    UwU16 acpi_port;
    UwU8 acpi_bits;
} UwTimers;

// The 16550 of the link.
typedef struct {
    UwU64 address;  // Of its first register: a port, unless it is `in_memory`.
    UwU32 function; // If it is `on_pci`: bus << 16 | device << 11 | function << 8.
    UwU8 stride;    // Bytes from one register to the next, and of each access to memory: 1 or 4.
    UwU8 in_memory;
    UwU8 on_pci;
} UwUart;

// The network card that the hypervisor takes. Addresses are plain numbers.
typedef struct {
    UwRange registers; // They have no size if it takes none.
    UwU32 function;
    UwU32 address; // 0 for DHCP.
    UwU32 mask;
    UwU32 gateway;
    UwU16 link_port; // 0 if the link is the UART's.
    UwU8 key[UW_LINK_KEY_SIZE];
} UwNetwork;

// Where a disk is plugged in.
typedef struct {
    UwU32 function; // Its PCI controller: bus << 16 | device << 11 | function << 8.
    UwU32 port;     // On IDE: twice the channel, plus 1 for the second device.
} UwDisk;

// In sectors of 512 bytes. One that the settings do not name has none.
typedef struct {
    UwDisk disk;
    UwU64 start;
    UwU64 sectors;
} UwPartition;

typedef struct {
    UwU32 cpus;
    UwU32 ram_ranges;
    UwRange ram[UW_MAX_RAM_RANGES]; // Sorted and disjoint. It may include `reserved`.
    UwRange reserved;               // Starts with the image. Not yet set for `measure`.
    UwU64 pool_size;                // The part of the pool that lies in `reserved`.

    // The rest of the pool, which is not in `ram`, and not cleared. Unused ones have no size.
    UwRange annexes[UW_MAX_ANNEXES];
    UwU64 tsc_hz;
    UwU64 unix_time; // By the firmware's clock; 0 if unknown.
    UwU64 boot_id;
    UwU64 acpi_root; // The XSDT's address; 0 if there is none.
    UwPower power;
    UwTimers timers;
    UwU32 io_apics[UW_MAX_IO_APICS]; // Their addresses, and then zeros.

    UwPartition scratch; // The loader has left it with an empty journal.
    UwPartition exempt[UW_MAX_EXEMPT];
    UwPartition transient;

    UwNetwork network;
    UwUart uart_port; // The loader has tested and programmed it. All zeros if it is not the link.
    UwU32 baud;
    UwU32 services;    // Bit N turns on `service_name(N)`.
    UwU32 panic_after; // Seconds; 0 for never.
    UwU8 lossless;
    UwU8 orders;
    UwU8 inflation;
    UwU8 os_microcode;
    char machine[UW_MAX_MACHINE_NAME + 1];
    UwU8 image_hash[UW_SHA256_SIZE];
    UwU8 settings_hash[UW_SHA256_SIZE];
} UwBootInfo;

// A refusal is one line that gives the cause and the remedy, or null for success. It points into
// the image.
typedef const char* UwRefusal;

typedef struct {
    // These change nothing, and work in any copy of the image.
    const char*(UW_CALL* service_name)(UwU32 index); // Null past the last.
    UwRefusal(UW_CALL* check_cpu)(void);             // Judges the calling CPU.
    void(UW_CALL* sha256)(const void* data, UwU64 size, UwU8* digest);
    UwRefusal(UW_CALL* check_machine)(const UwBootInfo* info); // Once the CPUs have passed.
    UwU64(UW_CALL* measure)(const UwBootInfo* info); // The size that `reserved` must have.

    // These are for the copy in reserved memory. `prepare` runs once on the boot CPU, and then
    // `launch` on each CPU in turn, the boot CPU last. A successful launch returns in the guest,
    // and from then on that CPU cannot see the image.
    UwRefusal(UW_CALL* prepare)(const UwBootInfo* info);
    UwRefusal(UW_CALL* launch)(void);
} UwEntryPoints;

// The image file starts with this. Copy the file to zeroed, executable pages, then call `open`.
typedef struct {
    UwU64 memory_size;
    UwU64 open_offset;
} UwImageHeader;

typedef const UwEntryPoints*(UW_CALL* UwOpen)(void);

// NOLINTEND(modernize-use-using)
