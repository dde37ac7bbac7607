// An AHCI controller with one port and its disk, by AHCI 1.3.1 and Serial ATA 3.0. It shares no
// definition with the mediator, ends queued commands in any order, and objects to whatever would
// upset a real one.
#pragma once

#include "tests/unit/controllers/rig.hpp"

namespace uw::model {

struct AhciModel {
    enum : u32 {
        list = 0x100,
        frames = 0x108,
        status = 0x110,
        enabled = 0x114,
        command = 0x118,
        task_file = 0x120,
        link = 0x128,
        link_control = 0x12c,
        active = 0x134,
        issued = 0x138,
    };
    static constexpr u32 task_error = 1 << 30;

    u32 read(u32 offset) {
        if (offset == command) {
            const u32 value = registers[command];
            return value | (value & 1) << 15 | (value & 0x10) << 10;
        }
        return offset == link ? ((registers[link_control] & 15) == 0 ? 0x133 : 0)
                              : registers[offset];
    }

    void write(u32 offset, u32 value) {
        u32& target = registers[offset];
        if (offset == 0x04 && (value & 1) != 0) {
            for (const u32 each : {0x04U, +status, +enabled, +command, +active, +issued}) {
                registers[each] = 0;
            }
            reset_drive();
        } else if (offset == status) {
            target &= ~value;
        } else if (offset == active || offset == issued) {
            EXPECT_TRUE((registers[command] & 1) != 0 && (target & value) == 0);
            target |= value;
        } else if (offset == command) {
            target = value & 0x0f80'0017;
            if ((value & 1) == 0) {
                registers[active] = registers[issued] = 0;
                is_halted = false;
            }
        } else {
            EXPECT_TRUE(offset != list || (registers[command] & 1) == 0);
            EXPECT_TRUE(offset != frames || (registers[command] & 0x10) == 0);
            if (offset == link_control && (value & 15) != 0) {
                EXPECT_EQ(registers[command] & 1, 0U);
                reset_drive();
            }
            target = value;
        }
        follow_line();
    }

    void reset_drive() {
        queued = 0;
        has_queued_error = rig.is_hung = false;
        registers[task_file] = 0x50;
        ++resets;
    }

    void follow_line() {
        const bool is_up =
            (registers[status] & registers[enabled]) != 0 && (registers[0x04] & 2) != 0;
        if (is_up && !is_line_up) {
            is_pending = true;
            ++rig.interrupts_raised;
        }
        is_line_up = is_up;
    }

    bool step() {
        const u32 waiting = registers[issued];
        if (is_halted || (registers[command] & 1) == 0 || (waiting | queued) == 0) {
            return false;
        }
        u32 slot = std::countr_zero(waiting);
        if (waiting != 0 && (frame_of(slot)[2] & 0xf8) == 0x60) {
            EXPECT_EQ(frame_of(slot)[12] >> 3, slot);
            EXPECT_NE(registers[active] & ~queued & bit(slot), 0U);
            registers[issued] &= ~bit(slot);
            queued |= bit(slot);
            return true;
        }
        if (rig.is_hung) {
            return false;
        }
        EXPECT_TRUE(waiting == 0 || queued == 0) << "queued commands are outstanding";
        while (waiting == 0 && (queued & bit(slot = rig.random() % 32)) == 0) {
        }
        const bool succeeded = run(slot);
        registers[task_file] = succeeded ? 0x50 : 0x0451;
        registers[status] |= (waiting != 0 ? 1 : 8) | (succeeded ? 0 : task_error);
        const Range frame = waiting != 0 ? Range{0x40, 20} : Range{0x58, 8};
        const auto out = rig.dma({registers[frames] + frame.start, frame.size}, true);
        out[0] = waiting != 0 ? 0x34 : 0xa1;
        out[2] = registers[task_file];
        if (succeeded) {
            registers[waiting != 0 ? issued : active] &= ~bit(slot);
            queued &= ~bit(slot);
        } else {
            is_halted = true;
            has_queued_error = has_queued_error || queued != 0;
            queued = 0;
        }
        follow_line();
        return true;
    }

    u32* header_of(u32 slot) {
        EXPECT_TRUE(rig.area.range().contains(registers[list]));
        return pointer_to<u32>(registers[list] + u64{32} * slot);
    }

    const u8* frame_of(u32 slot) {
        EXPECT_TRUE(rig.area.range().contains(header_of(slot)[2]));
        return pointer_to<u8>(header_of(slot)[2]);
    }

    bool move(u32 slot, std::span<u8> data, bool writes) {
        u32* header = header_of(slot);
        const u32* region = pointer_to<u32>(header[2] + 128);
        header[1] = data.size();
        for (u32 count = header[0] >> 16; count != 0 && !data.empty(); --count, region += 4) {
            const u64 size = std::min<u64>(data.size(), (region[3] & 0x3f'ffff) + 1);
            const auto memory = rig.dma({u64{region[1]} << 32 | region[0], size}, writes);
            std::ranges::copy(writes ? data.first(size) : memory, (writes ? memory : data).begin());
            data = data.subspan(size);
        }
        return data.empty();
    }

    bool run(u32 slot) {
        const u8* frame = frame_of(slot);
        EXPECT_EQ(frame[0], 0x27);
        const u8 code = frame[2];
        Bytes data(512, 0);
        if (code == 0x2f && frame[4] == 0x10) {
            has_queued_error = false;
            return move(slot, data, true);
        }
        if (has_queued_error) {
            return false;
        }
        codes.insert(code);
        const bool is_short = code == 0xc8 || code == 0xca || code == 0x20;
        const bool is_read = code == 0xc8 || code == 0x25 || code == 0x60 || code == 0x20;
        if (is_read || code == 0xca || code == 0x35 || code == 0x61) {
            const u64 upper = is_short ? frame[7] & 15 : frame[10] << 16 | frame[9] << 8 | frame[8];
            const u64 count =
                code >> 4 == 6 ? frame[11] << 8 | frame[3] : frame[13] << 8 | frame[12];
            const Range place{(upper << 24 | frame[6] << 16 | frame[5] << 8 | frame[4]) *
                                  block_size,
                              (((count - 1) & (is_short ? 0xff : 0xffff)) + 1) * block_size};
            return Range{0, disk_size}.contains(place) &&
                   move(slot, std::span{rig.medium}.subspan(place.start, place.size), is_read);
        }
        if (code == 0xec) {
            u16* words = pointer_to<u16>(address_of(data.data()));
            words[60] = disk_size / block_size;
            words[106] = 0x5000;
            words[117] = block_size / 2;
            return move(slot, data, true);
        }
        if (code == 0x06 && frame[3] == 1 && move(slot, data, false)) {
            for (const u64 range : std::span{pointer_to<u64>(address_of(data.data())), 64}) {
                std::fill_n(&rig.medium.at((range & low_bits(48)) * block_size),
                            (range >> 48) * block_size, 0);
            }
        }
        return code != 0;
    }

    Rig& rig;
    u64 block_size = 512;

    // As a firmware leaves it: running, from the guest's memory.
    std::map<u32, u32> registers{{0x00, 0xc002'1f80},         {0x0c, 1},       {list, ram.start},
                                 {frames, ram.start + 0x400}, {command, 0x11}, {task_file, 0x50}};
    u32 queued = 0;
    bool is_halted = false;
    bool has_queued_error = false;
    bool is_line_up = false;
    bool is_pending = false;
    unsigned resets = 0;
    std::set<u8> codes{};
};

} // namespace uw::model
