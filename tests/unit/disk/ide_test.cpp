// The verdicts of clients, and resets at awkward moments, against a drive that notes its commands.
#include "hv/disk/ide_channel.hpp"
#include "hv/x86/instructions.hpp"
#include "tests/unit/hv/machine.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw {
namespace {

using namespace disk;
using namespace model;
using Story = std::vector<std::string>;

constexpr IdeChannel::Ports ports{{0x1f0, 8}, {0x3f6, 1}, {0xc000, 8}};
constexpr u64 guest_table = ram.start;
constexpr u8 read_dma = 0xc8, ready = 0x50, has_data = 0x58, busy = 0xd0;

struct Drive {
    std::array<u8, 8> registers{};
    u8 status = ready;
    Story story;
} drive;

} // namespace

u32 x86::in(u16 port, unsigned) {
    return port == 0x1f7 || port == 0x3f6 ? drive.status : 0;
}

void x86::in_words(u16, std::span<u8> bytes) {
    std::ranges::fill(bytes, 7);
    drive.status = ready;
}

void x86::out(u16 port, u32 value, unsigned) {
    if (port == 0x1f7) {
        const auto& at = drive.registers;
        drive.story.push_back(std::to_string(value) + " at " + std::to_string(at[3] | at[4] << 8));
        drive.status = busy;
    } else if (ports.task.contains(port)) {
        drive.registers[port % 8] = value;
    } else if (port == 0xc000 && (value & 1) != 0) {
        drive.story.emplace_back("start");
    }
}

namespace {

struct IdeTest : testing::Test, Client, OwnRead::Reader {
    IdeTest() {
        drive = {};
        EXPECT_TRUE(channel->take_over(ports));
        disks.join(Stage::inspect, *this);
        word_at(guest_table) = bit(63) | u64{512} << 32 | (ram.start + mib);
    }

    disk::Verdict submitted(disk::Request& request) override {
        held = &request;
        return disk::Verdict::hold;
    }
    void ended(CpuId, const disk::Request&, bool succeeded) override {
        drive.story.emplace_back(succeeded ? "ended" : "failed");
    }
    void own_read_ended(bool succeeded) override {
        drive.story.emplace_back(succeeded ? "read" : "not read");
    }

    void guest_reads(u8 sector) {
        channel->write_task(0, ata::device, 0x40);
        channel->write_task(0, ata::count, 1);
        channel->write_task(0, ata::lba_low, sector);
        channel->write_task(0, ata::lba_middle, 0);
        for (unsigned index = 0; index < 4; ++index) {
            channel->write_engine(0, 4 + index, guest_table >> (8 * index));
        }
        channel->write_task(0, ata::command, read_dma);
        channel->write_engine(0, 0, 9);
    }

    u8 guest_polls(u8 status) {
        drive.status = status;
        return channel->read_task(0, ata::command);
    }

    Machine machine;
    QuietLink link;
    Disks disks{[](Ticks) {}};
    std::unique_ptr<IdeChannel> channel = std::make_unique<IdeChannel>(
        disks, link.reporter, link.clock, machine.memory,
        machine.pool.make_array<RegionTable::Descriptor>(RegionTable::capacity)
            .first<RegionTable::capacity>());
    disk::Request* held = nullptr;
    std::array<u8, sector_size> buffer{};
};

TEST_F(IdeTest, AHeldRequestLooksBusyAndRunsAsItWasSeenWhateverTheGuestWrites) {
    guest_reads(5);
    EXPECT_EQ(guest_polls(ready), busy);
    guest_reads(9);
    EXPECT_EQ(drive.story, Story{});
    disks.release(*held, disk::Verdict::pass);
    channel->write_engine(0, 0, 0);
    guest_reads(9);
    EXPECT_EQ(guest_polls(ready), ready);
    EXPECT_EQ(drive.story, (Story{"200 at 5", "start", "ended"}));
}

TEST_F(IdeTest, AClientCanRedirectCompleteOrFailARequest) {
    for (const auto verdict : {disk::Verdict::pass, disk::Verdict::complete, disk::Verdict::fail}) {
        guest_reads(5);
        held->sector = 700;
        disks.release(*held, verdict);
        guest_polls(verdict == disk::Verdict::fail ? ready | 1 : ready);
        channel->write_engine(0, 0, 0);
    }
    EXPECT_EQ(drive.story,
              (Story{"200 at 700", "start", "ended", "229 at 5", "ended", "0 at 5", "failed"}));
}

TEST_F(IdeTest, ARequestThatIsLetGoDuringAnOwnReadWaitsForIt) {
    guest_reads(5);
    Disks::read(*held, {300, buffer, this});
    disks.release(*held, disk::Verdict::pass);
    EXPECT_EQ(guest_polls(has_data), busy);
    EXPECT_EQ(channel->read_data(4), 0xffff'ffff);
    channel->poll();
    EXPECT_EQ(buffer.back(), 7);
    EXPECT_EQ(drive.story, (Story{"32 at 300", "200 at 5", "start"}));
}

TEST_F(IdeTest, AResetEndsAHeldRequestAndItsOwnRead) {
    guest_reads(5);
    Disks::read(*held, {300, buffer, this});
    channel->write_control(0, ata::control::reset);
    EXPECT_EQ(guest_polls(has_data), has_data);
    channel->poll();
    EXPECT_EQ(drive.story, (Story{"32 at 300", "failed"}));
}

// The addresses that a table leads to, two bytes at a time, by the words of the specification.
std::vector<u32> words_of(u64 table, u64 most) {
    std::vector<u32> words;
    for (bool is_last = false; !is_last && 2 * words.size() < most; table += 8) {
        const u64 entry = word_at(table);
        const u32 count = (entry >> 32 & 0xfffe) == 0 ? 0x1'0000 : entry >> 32 & 0xfffe;
        for (u32 at = 0; at < count && 2 * words.size() < most; at += 2) {
            words.push_back((entry & 0xffff'fffe) + at);
        }
        is_last = entry >> 63 != 0;
    }
    return words;
}

TEST(RegionTableTest, ACopyLeadsToTheSameBytesOrIsRefusedForLeavingTheGuestsRam) {
    Machine machine;
    const auto storage = machine.pool.make_array<RegionTable::Descriptor>(RegionTable::capacity);
    const auto table =
        std::make_unique<RegionTable>(machine.memory, storage.first<RegionTable::capacity>());
    std::mt19937_64 random(1); // NOLINT: the same each time.
    unsigned accepted = 0;
    for (unsigned round = 0; round < 600; ++round) {
        const u64 count = 1 + random() % 6;
        for (u64 index = 0; index < count; ++index) {
            const u64 edge = std::array{ram.start, reserved.start, reserved.end()}[random() % 3];
            const u64 address = random() % 6 != 0 ? ram.start + random() % (64 * mib)
                                                  : edge - 3000 + random() % 6000;
            const u64 size = random() % 20 != 0 ? random() % 5000 : 0;
            word_at(guest_table + 8 * index) = u64{index + 1 == count} << 63 | size << 32 | address;
        }
        const u64 size = sector_size * (1 + random() % 16);
        const auto wanted = words_of(guest_table, size);
        const bool is_good = 2 * wanted.size() == size && std::ranges::all_of(wanted, [](u32 at) {
                                 return ram.contains(at) && !reserved.contains(at);
                             });
        ASSERT_EQ(table->copy(guest_table, size), is_good);
        if (is_good) {
            ++accepted;
            ASSERT_EQ(words_of(table->address(), ~u64{0}), wanted);
            for (const Range region : table->regions()) {
                ASSERT_EQ(region.start >> 16, (region.end() - 1) >> 16);
            }
        }
    }
    EXPECT_GT(accepted, 200);
}

} // namespace
} // namespace uw
