// ATA's registers and commands (ATA/ATAPI Command Set 3, sections 6.2 and 7).
#pragma once

#include "hv/disk/request.hpp"

#include <array>
#include <optional>

namespace uw::disk::ata {

// The last is the status when it is read.
enum Register : u8 { data, features, count, lba_low, lba_middle, lba_high, device, command };

namespace status {
inline constexpr u8 error = bit(0);
inline constexpr u8 data_request = bit(3);
inline constexpr u8 fault = bit(5);
inline constexpr u8 ready = bit(6) | bit(4); // With the old "seek complete".
inline constexpr u8 busy = bit(7);

// A channel with no device floats high.
constexpr bool is_at_work(u8 value) {
    return (value & (busy | data_request)) != 0 && (value | busy) != 0xff;
}

// No device answers with a status of zero.
constexpr bool is_success(u8 value) {
    return (value & (error | fault)) == 0 && value != 0;
}

constexpr bool is_absent(u8 value) {
    return value == 0 || (value | busy) == 0xff;
}
} // namespace status

namespace control {
inline constexpr u8 no_interrupt = bit(1);
inline constexpr u8 reset = bit(2);
} // namespace control

inline constexpr u8 second_device = bit(4);

inline constexpr u8 nop = 0x00; // A device must abort it.
inline constexpr u8 data_set_management = 0x06;
inline constexpr u8 device_reset = 0x08;
inline constexpr u8 read_sectors = 0x20;
inline constexpr u8 read_sectors_48 = 0x24;
inline constexpr u8 read_dma_48 = 0x25;
inline constexpr u8 read_log = 0x2f;
inline constexpr u8 write_sectors = 0x30;
inline constexpr u8 write_sectors_48 = 0x34;
inline constexpr u8 write_dma_48 = 0x35;
inline constexpr u8 read_log_dma = 0x47;
inline constexpr u8 read_queued = 0x60;
inline constexpr u8 write_queued = 0x61;
inline constexpr u8 manage_queue = 0x63;
inline constexpr u8 send_queued = 0x64;
inline constexpr u8 receive_queued = 0x65;
inline constexpr u8 execute_diagnostic = 0x90;
inline constexpr u8 set_multiple_mode = 0xc6;
inline constexpr u8 read_dma = 0xc8;
inline constexpr u8 write_dma = 0xca;
inline constexpr u8 standby_immediate = 0xe0;
inline constexpr u8 check_power_mode = 0xe5;
inline constexpr u8 sleep = 0xe6;
inline constexpr u8 flush_cache = 0xe7;
inline constexpr u8 identify_device = 0xec;
inline constexpr u8 set_features = 0xef;

// From the answer to IDENTIFY DEVICE.
u64 capacity_in(std::span<const u8> identity);
u64 sector_size_in(std::span<const u8> identity);
inline constexpr size_t multiple_in_identity = 118; // The offset of the byte with the setting.

// For SET FEATURES. Some others shift every address, narrow the data port, or outlast the power.
bool is_harmless_feature(u8 feature);

// What a command does.
struct Kind {
    std::optional<Op> op; // Empty if it neither reads nor changes what the disk holds.
    bool is_48_bit = false;
    bool is_dma = false;
    bool is_multiple = false; // Each interrupt moves as many sectors as SET MULTIPLE MODE said.
};

Kind kind_of(u8 code);

// Each register keeps the byte before the last too, as the upper half for a 48-bit command.
class TaskFile {
public:
    void write(Register name, u8 value) { values_[name] = values_[name] << 8 | value; }
    void amend(Register name, u8 value) { values_[name] = (values_[name] & 0xff00) | value; }
    u8 last(Register name) const { return values_[name]; }
    u8 earlier(Register name) const { return values_[name] >> 8; }

    // Empty for an address by cylinder, head and sector.
    std::optional<u64> sector(bool is_48_bit) const;
    u32 sectors(bool is_48_bit) const;

    // False if it does not fit.
    [[nodiscard]] bool set_place(u64 sector, u32 sectors, bool is_48_bit);

private:
    std::array<u16, command> values_{};
};

} // namespace uw::disk::ata
