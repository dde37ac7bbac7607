#include "hv/disk/ata.hpp"

#include <cstring>

namespace uw::disk::ata {
namespace {

constexpr u8 by_lba = bit(6);
constexpr BitField top_of_28_bits{0, 4};
constexpr std::array lba_registers{lba_low, lba_middle, lba_high};

u64 words_in(std::span<const u8> identity, size_t first, size_t count) {
    u64 value = 0;
    std::memcpy(&value, &identity[2 * first], 2 * count);
    return value;
}

} // namespace

Kind kind_of(u8 code) {
    switch (code) {
    case read_sectors:
    case 0x21: // READ SECTORS, with no retries
        return {Op::read};
    case read_sectors_48:
        return {Op::read, true};
    case 0xc4: // READ MULTIPLE
    case 0x29: // READ MULTIPLE EXT
        return {Op::read, code == 0x29, false, true};
    case read_dma:
    case 0xc9: // The same, with no retries
        return {Op::read, false, true};
    case read_dma_48:
        return {Op::read, true, true};
    case write_sectors:
    case 0x31: // The same, with no retries
        return {Op::write};
    case write_sectors_48:
        return {Op::write, true};
    case 0xc5: // WRITE MULTIPLE
    case 0x39: // WRITE MULTIPLE EXT
    case 0xce: // WRITE MULTIPLE FUA EXT
        return {Op::write, code != 0xc5, false, true};
    case write_dma:
    case 0xcb: // The same, with no retries
        return {Op::write, false, true};
    case write_dma_48:
    case 0x3d: // WRITE DMA FUA EXT
        return {Op::write, true, true};
    case flush_cache:
    case 0xea: // FLUSH CACHE EXT
        return {Op::flush};
    case nop:
    case device_reset:
    case check_power_mode:
    case identify_device:
    case set_multiple_mode:
    case set_features:
    case execute_diagnostic:
    case standby_immediate:
    case sleep:
    case read_log:
    case read_log_dma:
    case 0x10: // RECALIBRATE
    case 0x27: // READ NATIVE MAX ADDRESS EXT
    case 0x40: // READ VERIFY SECTORS
    case 0x42: // READ VERIFY SECTORS EXT
    case 0x70: // SEEK
    case 0x91: // INITIALIZE DEVICE PARAMETERS
    case 0xa0: // PACKET, which no disk takes
    case 0xa1: // IDENTIFY PACKET DEVICE
    case 0xe1: // IDLE IMMEDIATE
    case 0xe2: // STANDBY
    case 0xe3: // IDLE
    case 0xf5: // SECURITY FREEZE LOCK
    case 0xf8: // READ NATIVE MAX ADDRESS
        return {};
    default:
        return {Op::other, true};
    }
}

bool is_harmless_feature(u8 feature) {
    switch (feature) {
    case 0x02: // The write cache, on and off
    case 0x82:
    case 0x03: // The transfer mode
    case 0x05: // Power management
    case 0x85:
    case 0x07: // Spin up
    case 0x10: // Features of Serial ATA
    case 0x90:
    case 0x42: // Acoustic management
    case 0xc2:
    case 0xaa: // Reading ahead
    case 0x55:
    case 0xcc: // Whether a reset brings back the defaults
    case 0x66:
        return true;
    default:
        return false;
    }
}

u64 capacity_in(std::span<const u8> identity) {
    constexpr size_t short_count = 60, commands = 83, long_count = 100; // Words.
    constexpr u64 has_48_bits = bit(10);
    return (words_in(identity, commands, 1) & has_48_bits) != 0
               ? words_in(identity, long_count, 3)
               : words_in(identity, short_count, 2);
}

u64 sector_size_in(std::span<const u8> identity) {
    constexpr size_t sizes = 106, long_size = 117; // Words.
    constexpr u64 validity = bit(15) | bit(14), valid = bit(14), is_long = bit(12);
    return (words_in(identity, sizes, 1) & (validity | is_long)) == (valid | is_long)
               ? 2 * words_in(identity, long_size, 2)
               : sector_size;
}

std::optional<u64> TaskFile::sector(bool is_48_bit) const {
    const u64 lower = last(lba_high) << 16 | last(lba_middle) << 8 | last(lba_low);
    const u64 upper = is_48_bit
                          ? earlier(lba_high) << 16 | earlier(lba_middle) << 8 | earlier(lba_low)
                          : top_of_28_bits.get(last(device));
    return (last(device) & by_lba) != 0 ? std::optional{upper << 24 | lower} : std::nullopt;
}

// Zero stands for the largest count.
u32 TaskFile::sectors(bool is_48_bit) const {
    return ((values_[count] - 1) & low_bits(is_48_bit ? 16 : 8)) + 1;
}

bool TaskFile::set_place(u64 sector, u32 sectors, bool is_48_bit) {
    if (sector >= bit(is_48_bit ? 48 : 28)) {
        return false;
    }
    values_[count] = sectors;
    for (unsigned shift = 0; const Register name : lba_registers) {
        write(name, sector >> (24 + shift));
        write(name, sector >> shift);
        shift += 8;
    }
    const u64 top = is_48_bit ? 0 : sector >> 24;
    write(device, (last(device) & ~top_of_28_bits.mask()) | by_lba | top);
    return true;
}

} // namespace uw::disk::ata
