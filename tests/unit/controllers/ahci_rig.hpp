// A driver that queues its reads and writes, and recovers from an error as Linux's does.
#pragma once

#include "hv/disk/ahci/ahci.hpp"
#include "tests/unit/controllers/ahci_model.hpp"

namespace uw::model {

class AhciRig : public Rig {
public:
    using Model = AhciModel;

    static constexpr u64 list = ram.start, frames = list + 0x400, log = list + 0x800;

    struct Command {
        int key;
        std::array<u8, 20> frame;
        std::vector<Range> memory;

        bool is_queued() const { return (frame[2] & 0xf8) == 0x60; }
    };

    explicit AhciRig(u64 haste = 1, u64 block_size = 512) : Rig(haste), model{*this, block_size} {
        ahci.add(0, port);
    }

    static u64 table_of(u32 slot) { return ram.start + mib + u64{0x4000} * slot; }

    void start() override {
        driver = {};
        ahci.write(Model::list, list);
        ahci.write(Model::frames, frames);
        ahci.write(Model::enabled, Model::task_error | 0xb);
        ahci.write(0x04, 0x8000'0002);
        ahci.write(Model::command, 0x11);
    }

    void stop() {
        ahci.write(Model::command, 0x10);
        while ((ahci.read(Model::command) & 0x8000) != 0) {
            step_device();
        }
    }

    void reset() override {
        ahci.write(0x04, 1);
        stop();
    }

    int issue(Ask ask, u64 sector, const std::vector<Range>& memory) override {
        const u64 in_block = model.block_size / 512;
        if (ask == Ask::discard) {
            const u64 ranges = ram.start + 2 * mib + u64(next_key % 256) * 512;
            std::ranges::fill(bytes_at({ranges, 512}), 0);
            for (u64 at = ranges; const Range range : memory) {
                word_at(std::exchange(at, at + 8)) =
                    range.size / in_block << 48 | range.start / in_block;
            }
            return send({0x27, 0x80, 0x06, 1, 0, 0, 0, 0x40, 0, 0, 0, 0, 1}, {{ranges, 512}});
        }
        u64 count = 0;
        for (const Range region : memory) {
            count += region.size;
        }
        count /= model.block_size;
        const u64 block = sector / in_block;
        constexpr std::array<u8, 5> codes{0x60, 0x61, 0xea, 0, 0x45};
        return send({0x27, 0x80, codes[static_cast<size_t>(ask)], u8(count), u8(block),
                     u8(block >> 8), u8(block >> 16), 0x40, u8(block >> 24), 0, 0, u8(count >> 8)},
                    memory);
    }

    int send(const std::array<u8, 20>& frame, const std::vector<Range>& memory) {
        driver.waiting.push_back({next_key, frame, memory});
        fill_slots();
        return next_key++;
    }

    void fill_slots() {
        while (!driver.waiting.empty() && driver.slots.size() < 32 &&
               (driver.slots.empty() ||
                (driver.waiting.front().is_queued() && driver.slots.begin()->second.is_queued()))) {
            u32 slot = 0;
            while (driver.slots.contains(slot)) {
                ++slot;
            }
            driver.slots[slot] = driver.waiting.front();
            driver.waiting.pop_front();
            load(slot, driver.slots[slot]);
        }
    }

    void load(u32 slot, Command command) {
        command.frame[12] |= command.is_queued() ? slot << 3 : 0;
        std::ranges::copy(command.frame, pointer_to<u8>(table_of(slot)));
        for (u64 at = table_of(slot) + 128; const Range region : command.memory) {
            word_at(at) = region.start;
            word_at(at + 8) = (region.size - 1) << 32;
            at += 16;
        }
        word_at(list + u64{32} * slot) = command.memory.size() << 16 | 5;
        word_at(list + u64{32} * slot + 8) = table_of(slot);
        if (command.is_queued()) {
            ahci.write(Model::active, bit(slot));
        }
        ahci.write(Model::issued, bit(slot));
    }

    bool take_interrupts() override {
        if (!std::exchange(model.is_pending, false)) {
            return false;
        }
        const u32 causes = ahci.read(Model::status);
        ahci.write(Model::status, causes);
        const u32 busy = ahci.read(Model::active) | ahci.read(Model::issued);
        std::erase_if(driver.slots, [&](const auto& each) {
            return (busy & bit(each.first)) == 0 && outcomes.emplace(each.second.key, true).second;
        });
        if ((causes & Model::task_error) != 0) {
            recover();
        }
        fill_slots();
        return true;
    }

    // The command that failed is given up, and the others are tried again.
    void recover() {
        EXPECT_EQ(ahci.read(Model::task_file), 0x0451U);
        u32 failed = ahci.read(Model::command) >> 8 & 31;
        stop();
        ahci.write(Model::status, ~u32{0});
        ahci.write(Model::command, 0x11);
        if (driver.slots.begin()->second.is_queued()) {
            load(0, {0, {0x27, 0x80, 0x2f, 0, 0x10, 0, 0, 0, 0, 0, 0, 0, 1}, {{log, 512}}});
            while (ahci.read(Model::issued) != 0) {
                step_device();
            }
            ahci.write(Model::status, ~u32{0});
            const auto page = bytes_at({log, 512});
            EXPECT_EQ(std::accumulate(page.begin(), page.end(), 0) % 256, 0);
            failed = page[2] != 0 ? page[0] : failed;
        }
        outcomes[driver.slots.at(failed).key] = false;
        driver.slots.erase(failed);
        for (const auto& [slot, command] : std::exchange(driver.slots, {})) {
            driver.waiting.push_front(command);
        }
    }

    void remember() override { kept_ = driver; }
    void recall() override { driver = kept_; }
    bool step_device() override { return model.step(); }
    void drop_interrupts() override { model.is_pending = false; }
    disk::Controller& controller() override { return ahci; }
    disk::Mediator& mediator() override { return port; }

    u32 read(u32 offset) override { return is_on_bus ? model.read(offset) : absent; }
    void write(u32 offset, u32 value) override {
        if (is_on_bus) {
            model.write(offset, value);
        }
    }

    struct Driver {
        std::deque<Command> waiting;
        std::map<u32, Command> slots;
    };

    Model model;
    disk::ahci::Port port{around, *this, area, {0, 0}};
    disk::ahci::Ahci ahci{*this};
    Driver driver;
    int next_key = 0;

private:
    Driver kept_;
};

} // namespace uw::model
