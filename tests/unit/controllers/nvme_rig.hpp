// A driver with two I/O queues, whose completion queues span two pages each.
#pragma once

#include "hv/disk/nvme/nvme.hpp"
#include "tests/unit/controllers/nvme_model.hpp"

namespace uw::model {

class NvmeRig : public Rig {
public:
    static constexpr u32 entries = 300;
    static constexpr u64 lists = ram.start + mib;

    explicit NvmeRig(u64 haste = 1, u64 block_size = 512, u8 metadata = 0)
        : Rig(haste), model{*this, block_size, metadata, true} {
        is_mediated = nvme.take_over(0, 0x4000);
        model.is_eager = false;
    }

    static u64 submissions_of(u32 queue) { return ram.start + u64{0x1'0000} * queue; }
    static u64 completions_of(u32 queue) { return submissions_of(queue) + 0x8000; }

    void enable() {
        driver = {};
        std::ranges::fill(bytes_at({ram.start, 0x3'0000}), 0);
        nvme.write(0x24, (entries - 1) * 0x1'0001);
        nvme.write(0x28, submissions_of(0));
        nvme.write(0x30, completions_of(0));
        nvme.write(0x14, 0x46'0001);
        await_status(1);
    }

    void start() override {
        enable();
        for (const u32 queue : {1, 2}) {
            const u32 shape = (entries - 1) << 16 | queue;
            EXPECT_EQ(admin(0x05, completions_of(queue), shape, (queue + vector_shift) << 16 | 3),
                      0);
            EXPECT_EQ(admin(0x01, submissions_of(queue), shape, queue << 16 | 1), 0);
        }
    }

    void reset() override {
        nvme.write(0x14, 0);
        await_status(0);
        ++vector_shift;
    }

    void await_status(u32 wanted) {
        for (unsigned round = 0; round < 100 && nvme.read(0x1c) != wanted; ++round) {
            step_device();
        }
        EXPECT_EQ(nvme.read(0x1c), wanted);
    }

    int send(u32 queue, NvmeCommand command) {
        const int key = next_key++;
        command[0] |= u32(key) << 16;
        u32& tail = driver[queue].tail;
        *pointer_to<NvmeCommand>(submissions_of(queue) + u64{64} * tail) = command;
        tail = (tail + 1) % entries;
        nvme.write(0x1000 + 16 * queue, tail);
        return key;
    }

    // Each gives the status, or -1 if the command does not end.
    int status_of(int key) { return outcome_of(key).has_value() ? statuses[key] : -1; }
    int admin(u32 opcode, u64 data, u32 word_10, u32 word_11 = 0) {
        return status_of(send(0, {opcode, 0, 0, 0, 0, 0, u32(data), 0, 0, 0, word_10, word_11}));
    }

    int issue(Ask ask, u64 sector, const std::vector<Range>& memory) override {
        const u64 list = lists + u64(next_key % 256) * page_size;
        const u64 in_block = model.block_size / 512;
        constexpr std::array<u32, 5> opcodes{2, 1, 0, 9, 4};
        NvmeCommand command{opcodes[static_cast<size_t>(ask)], 1};
        u64 size = 0;
        for (u64 at = list; const Range region : memory) {
            if (ask == Ask::discard) {
                word_at(std::exchange(at, at + 8)) = region.size / in_block << 32;
            }
            word_at(std::exchange(at, at + 8)) =
                region.start / (ask == Ask::discard ? in_block : 1);
            size += region.size;
        }
        if (ask == Ask::discard) {
            command[6] = list;
            command[10] = memory.size() - 1;
            command[11] = 4;
        } else if (!memory.empty()) {
            command[6] = memory[0].start;
            command[8] = memory.size() == 2 ? memory[1].start : list + 8;
            command[10] = sector / in_block;
            command[12] = size / model.block_size - 1;
        }
        return send(1 + next_key % 2, command);
    }

    bool take_interrupts() override {
        const auto vectors = std::exchange(model.pending, {});
        for (u32 queue = 0; queue < 3; ++queue) {
            if (vectors.contains(queue != 0 ? queue + vector_shift : 0)) {
                drain(queue);
            }
        }
        return !vectors.empty();
    }

    void drain(u32 queue) {
        Position& position = driver[queue];
        const u32 before = position.head;
        for (;;) {
            const Physical place{completions_of(queue) + u64{16} * position.head};
            if (watched.contains(place.page().value)) {
                ++exits;
                nvme.before_access(place.page());
            }
            const auto entry = *pointer_to<std::array<u32, 4>>(place.value);
            if ((entry[3] >> 16 & 1) == position.old_phase) {
                break;
            }
            EXPECT_EQ(entry[2] >> 16, queue);
            const int key = u16(entry[3]);
            statuses[key] = int(entry[3] >> 17 & 0x7ff);
            EXPECT_TRUE(outcomes.emplace(key, statuses[key] == 0).second);
            result = entry[0];
            position.head = (position.head + 1) % entries;
            position.old_phase ^= position.head == 0 ? 1 : 0;
        }
        if (position.head != before) {
            nvme.write(0x1008 + 16 * queue, position.head);
        }
    }

    void remember() override { kept_ = {driver, vector_shift}; }
    void recall() override { std::tie(driver, vector_shift) = kept_; }
    bool step_device() override { return model.step(); }
    void drop_interrupts() override { model.pending.clear(); }
    disk::Controller& controller() override { return nvme; }
    disk::Mediator& mediator() override { return nvme; }

    u32 read(u32 offset) override { return is_on_bus ? model.read(offset) : absent; }
    void write(u32 offset, u32 value) override {
        if (is_on_bus) {
            model.write(offset, value);
        }
    }

    struct Position {
        u32 tail;
        u32 head;
        u32 old_phase;
    };

    NvmeModel model;
    disk::nvme::Nvme nvme{around, *this, area};
    bool is_mediated = false;
    std::array<Position, 3> driver{};
    u32 vector_shift = 0;
    u16 next_key = 0xff80; // A command's id, which wraps in the course of most tests.
    std::map<int, int> statuses;
    u32 result = 0;
    unsigned exits = 0; // For reads of a completion queue.

private:
    std::pair<decltype(driver), u32> kept_{};
};

} // namespace uw::model
