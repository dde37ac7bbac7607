// An NVMe controller with two namespaces that show one medium, by NVM Express 1.4. It shares no
// definition with the mediator, and ends its commands in any order.
#pragma once

#include "tests/unit/controllers/rig.hpp"

namespace uw::model {

using NvmeCommand = std::array<u32, 16>;

struct NvmeModel {
    struct Queue {
        u64 address = 0;
        u32 size = 0;
        u32 head = 0;
        u32 tail = 0;
        u32 link = 0; // The vector, or the completion queue.
        bool interrupts = false;
        bool phase = true;
    };

    u32 read(u32 offset) {
        switch (offset) {
        case 0x00:
            return 0x0203'07ff;
        case 0x04:
            return 0x0240'0831; // A stride of 8, and memory in the controller.
        case 0x1c:
            return status;
        default:
            return registers[offset];
        }
    }

    void write(u32 offset, u32 value) {
        if (offset >= 0x1000) {
            auto& queues = (offset & 8) != 0 ? completions : submissions;
            ASSERT_TRUE(queues.contains((offset - 0x1000) / 16));
            Queue& queue = queues[(offset - 0x1000) / 16];
            ASSERT_LT(value, queue.size);
            ASSERT_NE(std::exchange((offset & 8) != 0 ? queue.head : queue.tail, value), value);
            while (is_eager && step()) {
            }
            return;
        }
        const u32 before = std::exchange(registers[offset], value);
        if (offset == 0x14 && (value & 1) == 0) {
            submissions.clear();
            completions.clear();
            running.clear();
            status = 0;
            rig.is_hung = false;
        } else if (offset == 0x14 && (before & 1) == 0) {
            submissions[0] = {registers[0x28], (registers[0x24] & 0xfff) + 1};
            completions[0] = {registers[0x30], (registers[0x24] >> 16) + 1, 0, 0, 0, true};
            status = 1;
        } else if (offset == 0x14 && (value >> 14 & 3) != 0) {
            EXPECT_TRUE(running.empty());
            status |= 8;
        }
    }

    bool step() {
        for (auto& [id, queue] : submissions) {
            if (queue.head != queue.tail) {
                running.push_back({id, {}});
                std::memcpy(&running.back().second,
                            rig.dma({queue.address + u64{64} * queue.head, 64}, false).data(), 64);
                queue.head = (queue.head + 1) % queue.size;
                return true;
            }
        }
        if (running.empty() || rig.is_hung) {
            return false;
        }
        std::swap(running[rig.random() % running.size()], running.back());
        const auto [id, command] = running.back();
        running.pop_back();
        EXPECT_EQ(status, 1U);
        EXPECT_EQ(command[0] & 0xff00, 0U);
        u32 result = 0;
        const u32 code = id == 0 ? run_admin(command, result) : run_io(command);
        Queue& queue = completions.at(submissions.at(id).link);
        const std::array<u32, 4> entry{result, 0, id << 16 | submissions[id].head,
                                       code << 17 | u32{queue.phase} << 16 | command[0] >> 16};
        std::memcpy(rig.dma({queue.address + u64{16} * queue.tail, 16}, true).data(), &entry, 16);
        queue.tail = (queue.tail + 1) % queue.size;
        queue.phase = queue.phase != (queue.tail == 0);
        EXPECT_NE(queue.tail, queue.head) << "it would stall";
        if (queue.interrupts) {
            pending.insert(queue.link);
            rig.interrupts_raised += id != 0 ? 1 : 0;
        }
        return true;
    }

    void move(const NvmeCommand& command, std::span<u8> data) {
        const bool writes = (command[0] & 2) != 0;
        u64 next = u64{command[7]} << 32 | command[6];
        u64 list = u64{command[9]} << 32 | command[8];
        for (bool is_first = true; !data.empty(); is_first = false) {
            const auto memory =
                rig.dma({next, std::min<u64>(data.size(), 4096 - next % 4096)}, writes);
            std::ranges::copy(writes ? data.first(memory.size()) : memory,
                              (writes ? memory : data).begin());
            data = data.subspan(memory.size());
            if (is_first && data.size() <= 4096) {
                next = list;
            } else if (!data.empty()) {
                EXPECT_TRUE(rig.area.range().contains(list));
                EXPECT_NE(list % 4096, 4088U);
                next = word_at(std::exchange(list, list + 8));
            }
        }
    }

    u32 run_admin(const NvmeCommand& command, u32& result) {
        const u32 id = command[10] & 0xffff;
        const Queue queue{command[6], (command[10] >> 16) + 1, 0,
                          0,          command[11] >> 16,       (command[11] & 2) != 0};
        Bytes page(4096, 0);
        admin_opcodes.insert(command[0] & 0xff);
        switch (command[0] & 0xff) {
        case 0x00: // NOLINT(bugprone-branch-clone): these only look alike to it.
            return submissions.erase(id) == 1 ? 0 : 0x101;
        case 0x01:
            return submissions.emplace(id, queue).second ? 0 : 0x101;
        case 0x02:
            page.assign(4 * ((command[11] << 16 | command[10] >> 16) + u64{1}), 0x4c);
            break;
        case 0x04: // NOLINT(bugprone-branch-clone)
            return completions.erase(id) == 1 ? 0 : 0x101;
        case 0x05:
            return queue.link > 8 ? 0x108 : completions.emplace(id, queue).second ? 0 : 0x101;
        case 0x06:
            if (id == 0) {
                word_at(address_of(page.data())) = disk_size / block_size;
                page[128] = metadata;
                page[130] = std::countr_zero(block_size);
            } else if (id == 1) {
                std::ranges::fill(page, 0xff);
            } else {
                page[0] = 1;
                page[4] = 3;
            }
            break;
        default:
            result = id == 7 ? 0x0004'0004 : 0;
            return 0;
        }
        move(command, page);
        return 0;
    }

    u32 run_io(const NvmeCommand& command) {
        const u8 opcode = command[0];
        const Range place{(u64{command[11]} << 32 | command[10]) * block_size,
                          ((command[12] & 0xffff) + 1) * block_size};
        EXPECT_TRUE(command[1] == 1 || command[1] == 3 || opcode == 0);
        if (opcode == 9) {
            std::vector<u64> ranges(2 * (command[10] + size_t{1}));
            move(command, {reinterpret_cast<u8*>(ranges.data()), 8 * ranges.size()});
            for (size_t at = 0; at < ranges.size(); at += 2) {
                std::fill_n(&rig.medium.at(ranges[at + 1] * block_size),
                            (ranges[at] >> 32) * block_size, 0);
            }
        } else if (opcode == 1 || opcode == 2 || opcode == 8) {
            if (!Range{0, disk_size}.contains(place)) {
                return 0x80;
            }
            const auto data = std::span{rig.medium}.subspan(place.start, place.size);
            opcode == 8 ? std::fill(data.begin(), data.end(), 0) : move(command, data);
        }
        return 0;
    }

    Rig& rig;
    u64 block_size = 512;
    u8 metadata = 0;
    bool is_eager = false;
    u32 status = 0;
    std::map<u32, u32> registers{};
    std::map<u32, Queue> submissions{};
    std::map<u32, Queue> completions{};
    std::vector<std::pair<u32, NvmeCommand>> running{};
    std::set<u32> pending{};
    std::set<u32> admin_opcodes{};
};

} // namespace uw::model
