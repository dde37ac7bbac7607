// Two ATA disks and a bus master, by ATA/ATAPI-7 volume 2. Time passes with each access to a port.
#pragma once

#include "tests/unit/hv/machine.hpp"

#include <string>

namespace uw::model {

struct Cable {
    static constexpr u8 ready = 0x50, aborted = 0x51, has_data = 0x58, busy = 0xd0;

    struct Command {
        u8 code = 0;
        u32 device = 0;
        u64 sector = 0;
        u32 sectors = 0;
        u8 feature = 0;
    };

    // What each byte of a sector reads as.
    static u8 content(u32 device, u64 sector) { return 2 * sector + device; }

    u8 status() const {
        return is_empty                              ? 0xff
               : busy_for != 0 || (control & 4) != 0 ? busy
               : bytes_left != 0 || wants_dma        ? has_data
                                                     : result;
    }

    void tick() {
        if (busy_for != 0) {
            --busy_for;
        } else if (wants_dma && is_engine_active) {
            for (u64 at = table, entry = 0; entry >> 63 == 0 && (engine & 8) != 0; at += 8) {
                entry = word_at(at);
                on_dma({entry & 0xffff'ffff, entry >> 32 & 0xffff});
            }
            wants_dma = is_engine_active = false;
            interrupt();
        }
    }

    u32 in(u16 port, unsigned size) {
        tick();
        if (port == 0xc002) {
            return engine_status | (is_engine_active ? 1 : 0);
        }
        if (port == 0x1f7 || port == 0x3f6 || status() == busy) {
            return status();
        }
        if (port != 0x1f0) {
            return registers[port % 8] & 0xff;
        }
        u32 value = 0;
        for (unsigned index = 0; index < size && bytes_left != 0 && !is_write; ++index) {
            const u8 byte = running.code == 0xec
                                ? identity[moved]
                                : content(running.device, running.sector + moved / 512);
            value |= u32{byte} << (8 * index);
            ++moved;
            --bytes_left;
        }
        return value;
    }

    void out(u16 port, u32 value, unsigned size) {
        tick();
        if (port == 0xc000) {
            is_engine_active = (value & 1) != 0 && (is_engine_active || (engine & 1) == 0);
            engine = value;
            if (is_engine_active) {
                story.emplace_back("start");
            }
        } else if (port == 0xc002) {
            engine_status &= ~(value & 6);
        } else if (port == 0xc004) {
            table = value;
        } else if (port == 0x3f6) {
            control = value;
            if ((control & 4) != 0) {
                story.emplace_back("reset");
                registers = {0, 1, 1, 1};
                rest();
            }
        } else if (status() == busy || is_empty) {
            return;
        } else if (port == 0x1f7) {
            run(value);
        } else if (port != 0x1f0) {
            registers[port % 8] = registers[port % 8] << 8 | value;
        } else if (is_write && bytes_left != 0) {
            written.append(reinterpret_cast<const char*>(&value), size);
            bytes_left -= std::min<u64>(size, bytes_left);
        }
    }

    void rest() {
        busy_for = lag();
        bytes_left = moved = 0;
        wants_dma = false;
        result = ready;
    }

    void interrupt() { engine_status |= (control & 2) == 0 ? 4 : 0; }

    void run(u8 code) {
        const bool is_long = code == 0x24 || code == 0x25 || code == 0x34 || code == 0x35;
        u64 sector = is_long ? 0 : (registers[6] & 15) << 24;
        for (unsigned index = 0; index < 3; ++index) {
            const u64 both = registers[3 + index];
            sector |= ((both & 0xff) | (is_long ? both >> 8 << 24 : 0)) << (8 * index);
        }
        const u32 count = ((registers[2] - 1) & (is_long ? 0xffff : 0xff)) + 1;
        running = {code, registers[6] >> 4 & 1U, sector, count, static_cast<u8>(registers[1])};
        story.push_back(std::to_string(code) + " at " + std::to_string(sector));
        on_command(running);
        rest();
        written.clear();
        is_write = code == 0x30 || code == 0x34 || code == 0xc5;
        if (is_write || code == 0x20 || code == 0x24 || code == 0xc4 || code == 0xec) {
            bytes_left = u64{512} * (code == 0xec ? 1 : count);
        } else if (code == 0xc8 || code == 0xca || code == 0x25 || code == 0x35 || code == 0x47) {
            wants_dma = true;
            return;
        } else if (code == 0 || (code == 0xc6 && count > 128)) {
            result = aborted;
        } else if (code == 0x90) {
            registers[6] = 0;
        }
        interrupt();
    }

    std::function<unsigned()> lag = [] { return 0; };
    std::function<void(Command)> on_command = [](Command) {};
    std::function<void(Range)> on_dma = [](Range) {};
    bool is_empty = false;
    std::array<u8, 512> identity{};
    std::vector<std::string> story;
    std::string written; // For the latest command.

    std::array<u16, 7> registers{};
    u8 control = 0;
    u8 result = ready;
    unsigned busy_for = 0;
    Command running;
    bool is_write = false;
    bool wants_dma = false;
    u64 bytes_left = 0;
    u64 moved = 0;

    u8 engine = 0;
    u8 engine_status = 0;
    bool is_engine_active = false;
    u64 table = 0;
};

} // namespace uw::model
