// AHCI's registers and structures in memory (AHCI 1.3.1, chapters 3 and 4), and the frames that it
// exchanges with a drive (Serial ATA 3.0, section 10.3).
#pragma once

#include "hv/base/address.hpp"

#include <array>

namespace uw::disk::ahci {

inline constexpr u32 max_ports = 32;
inline constexpr u32 max_slots = 32;

namespace host {
inline constexpr u32 capabilities = 0x00;
inline constexpr u32 control = 0x04;
inline constexpr u32 interrupts = 0x08;
inline constexpr u32 implemented = 0x0c;
inline constexpr u32 version = 0x10;
inline constexpr u32 first_port = 0x100;
inline constexpr u32 port_size = 0x80;

// Among the capabilities.
inline constexpr u32 enclosures = bit(6);
inline constexpr u32 coalescing = bit(7);
inline constexpr BitField last_slot{8, 5};
inline constexpr u32 multipliers = bit(16) | bit(17);
inline constexpr u32 only_ahci = bit(18);
inline constexpr u32 wide_addresses = bit(31);

// In the control register.
inline constexpr u32 reset = bit(0);
inline constexpr u32 interrupts_enabled = bit(1);
inline constexpr u32 ahci_enabled = bit(31);
} // namespace host

// Of a port.
namespace reg {
inline constexpr u32 list = 0x00; // This and the next have 64 bits.
inline constexpr u32 frames = 0x08;
inline constexpr u32 interrupts = 0x10;
inline constexpr u32 enabled = 0x14;
inline constexpr u32 command = 0x18;
inline constexpr u32 task_file = 0x20;
inline constexpr u32 signature = 0x24;
inline constexpr u32 link_status = 0x28;
inline constexpr u32 link_control = 0x2c;
inline constexpr u32 link_errors = 0x30;
inline constexpr u32 active = 0x34;
inline constexpr u32 issued = 0x38;
inline constexpr u32 notifications = 0x3c;
} // namespace reg

namespace interrupt {
inline constexpr u32 registers = bit(0);
inline constexpr u32 pio_setup = bit(1);
inline constexpr u32 device_bits = bit(3);
inline constexpr u32 of_link = bit(4) | bit(6) | bit(22); // They mirror the link's errors.
inline constexpr u32 task_error = bit(30);
inline constexpr u32 fatal = bit(27) | bit(28) | bit(29) | task_error;
} // namespace interrupt

namespace command {
inline constexpr u32 start = bit(0);
inline constexpr u32 power = bit(1) | bit(2); // Spin-up and power-on.
inline constexpr u32 override_busy = bit(3);
inline constexpr u32 receive = bit(4);
inline constexpr BitField current_slot{8, 5};
inline constexpr u32 receiving = bit(14);
inline constexpr u32 running = bit(15);
inline constexpr u32 settings = power | 0x0f80'0000; // With those for ATAPI and for sleep.
inline constexpr u32 link_power = 0xf000'0000;
} // namespace command

// In the link's status and control.
inline constexpr BitField detection{0, 4};
inline constexpr u32 link_reset = 1;
inline constexpr u32 link_up = 3;

inline constexpr BitField task_error_byte{8, 8}; // The status is below it.
inline constexpr u8 aborted = bit(2);

struct Header {
    static constexpr u16 atapi = bit(5);
    static constexpr u16 writes = bit(6);
    static constexpr u16 resets = bit(8) | bit(10); // With "clear busy once it is sent".

    u16 flags = 0;
    u16 regions = 0;
    u32 bytes_moved = 0;
    u64 table = 0;
    std::array<u32, 4> reserved{};
};

inline constexpr u64 list_size = max_slots * sizeof(Header);

// Between host and device. Those from the device have their status and error in the command's and
// the feature's place.
struct Frame {
    static constexpr u8 to_device = 0x27;
    static constexpr u8 from_device = 0x34;
    static constexpr u8 pio_setup = 0x5f;
    static constexpr u8 device_bits = 0xa1;

    static constexpr u8 interrupts = bit(6); // These two are flags.
    static constexpr u8 is_command = bit(7);
    static constexpr u8 by_block = bit(6); // In `device`.
    static constexpr BitField tag{3, 5};   // In a queued command's count.

    u8 type = to_device;
    u8 flags = is_command;
    u8 command = 0;
    u8 feature = 0;
    std::array<u8, 3> low{};
    u8 device = 0;
    std::array<u8, 3> high{};
    u8 upper_feature = 0;
    u16 count = 0;
    u8 time_limit = 0;
    u8 control = 0; // Or the final status of a PIO setup.
    u32 auxiliary = 0;

    u64 block(bool is_48_bit) const {
        const u64 upper = is_48_bit ? high[2] << 16 | high[1] << 8 | high[0] : device & 0xf;
        return upper << 24 | low[2] << 16 | low[1] << 8 | low[0];
    }

    void set_block(u64 block, bool is_48_bit) {
        for (size_t index = 0; index < low.size(); ++index) {
            low[index] = block >> (8 * index);
            high[index] = is_48_bit ? block >> (24 + 8 * index) : 0;
        }
        device = is_48_bit ? device : (device & 0xf0) | (block >> 24 & 0xf);
    }
};

// How a command's table starts. Its regions follow.
struct Table {
    Frame frame;
    std::array<u8, 44> unused{};
    std::array<u8, 16> packet{};
    std::array<u8, 48> reserved{};
};

struct Region {
    static constexpr BitField last_byte{0, 22};

    u64 address;
    u32 reserved;
    u32 size;
};

static_assert(sizeof(Header) == 32 && sizeof(Frame) == 20 && sizeof(Table) == 128);

// Where a port puts the frames that it receives.
namespace received {
inline constexpr Range dma_setup{0x00, 28};
inline constexpr Range pio_setup{0x20, 20};
inline constexpr Range registers{0x40, 20};
inline constexpr Range device_bits{0x58, 8};
inline constexpr u64 size = 0x100;
} // namespace received

// An entry of the list that TRIM takes.
inline constexpr BitField extent_block{0, 48};
inline constexpr BitField extent_blocks{48, 16};
inline constexpr u8 trim = bit(0);

} // namespace uw::disk::ahci
