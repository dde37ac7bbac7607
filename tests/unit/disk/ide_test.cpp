// The verdicts of clients, own requests and checkpoints, with a guest that does as it likes.
#include "hv/disk/ide_channel.hpp"
#include "hv/x86/instructions.hpp"
#include "tests/unit/disk/cable.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw {
namespace {

using namespace disk;
using namespace model;
using Story = std::vector<std::string>;
using Kind = OwnRequest::Kind;

constexpr IdeChannel::Ports ports{{0x1f0, 8}, {0x3f6, 1}, {0xc000, 8}};
constexpr u64 guest_table = ram.start;
constexpr u8 read_dma = 0xc8, read_multiple = 0xc4, write_multiple = 0xc5, read_log_dma = 0x47;
constexpr u8 ready = Cable::ready, has_data = Cable::has_data, busy = Cable::busy;

Cable cable;

} // namespace

u32 x86::in(u16 port, unsigned size) {
    return cable.in(port, size);
}

void x86::out(u16 port, u32 value, unsigned size) {
    cable.out(port, value, size);
}

void x86::in_words(u16 port, std::span<u8> bytes) {
    for (size_t at = 0; at < bytes.size(); at += 2) {
        const u16 word = in(port, 2);
        std::memcpy(&bytes[at], &word, 2);
    }
}

void x86::out_words(u16 port, std::span<const u8> bytes) {
    for (size_t at = 0; at < bytes.size(); at += 2) {
        out(port, bytes[at] | bytes[at + 1] << 8, 2);
    }
}

namespace {

struct IdeTest : testing::Test, Redirector, OwnRequest::Owner {
    IdeTest() {
        cable = {};
        EXPECT_TRUE(channel->take_over(ports));
        disks.redirect_by(*this);
        word_at(guest_table) = bit(63) | u64{4096} << 32 | (ram.start + mib);
    }

    disk::Verdict submitted(disk::Request& request) override {
        held = &request;
        return disk::Verdict::hold;
    }
    void ended(CpuId, const disk::Request&, bool succeeded) override {
        held = nullptr;
        cable.story.emplace_back(succeeded ? "ended" : "failed");
    }
    void read_as_guest(OwnRequest&) override {}
    bool admit_dma(CpuId, std::span<const Range> memory) override {
        for (const Range region : memory) {
            admitted.insert(region.start);
        }
        return true;
    }
    void own_request_ended(bool succeeded) override {
        own.owner = nullptr;
        cable.story.emplace_back(succeeded ? "own ended" : "own failed");
    }

    void release(disk::Verdict verdict) {
        ASSERT_NE(held, nullptr);
        disks.release(*std::exchange(held, nullptr), verdict);
    }

    void begin_own(Kind kind, u32 device, u64 sector, size_t sectors = 1) {
        own = {kind, device, sector, std::span{buffer}.first(sectors * sector_size), this};
        disks.submit(own);
        channel->poll();
    }

    // The quick way first, as for a real exit.
    void write(ata::Register name, u8 value) {
        u64 rax = value;
        if (!channel->answer_at_once(access(ports.task.start + name), rax)) {
            channel->write_task(0, name, value);
        }
    }
    void write_engine(u8 value) {
        u64 rax = value;
        if (!channel->answer_at_once(access(ports.engine.start), rax)) {
            channel->write_engine(0, 0, value);
        }
    }
    static exits::PortAccess access(u16 port) {
        exits::PortAccess access{};
        access.port = port;
        access.size = 1;
        access.write = true;
        return access;
    }
    void set_table(u64 table) {
        for (unsigned index = 0; index < 4; ++index) {
            channel->write_engine(0, 4 + index, table >> (8 * index));
        }
    }

    void command(u8 code, u8 sector = 0, u8 count = 1) {
        write(ata::device, 0x40);
        write(ata::count, count);
        write(ata::lba_low, sector);
        write(ata::lba_middle, 0);
        write(ata::command, code);
    }
    void guest_reads(u8 sector) {
        set_table(guest_table);
        command(read_dma, sector);
        write_engine(9);
    }
    u8 status() { return channel->read_task(0, ata::command); }
    void reset() {
        channel->write_control(0, ata::control::reset);
        channel->write_control(0, 0);
    }

    // The first piece's size, or 0 if the command fails.
    u32 first_piece_of_many() {
        command(read_multiple, 0, 200);
        release(disk::Verdict::in_pieces);
        const u32 sectors = held != nullptr ? held->sectors : 0;
        reset();
        return sectors;
    }

    // It sees a clock by which its patience is soon at an end.
    bool settles() {
        for (unsigned turn = 0; turn < 100'000; ++turn) {
            const Clock real = std::exchange(link.clock, {1000, 0});
            const bool is_settled = channel->settle();
            link.clock = real;
            if (is_settled) {
                return true;
            }
            channel->poll();
        }
        return false;
    }

    static Story story() { return std::exchange(cable.story, {}); }

    Machine machine;
    QuietLink link;
    Disks disks{[](Ticks) {}};
    std::unique_ptr<IdeChannel> channel = std::make_unique<IdeChannel>(
        disks, link.reporter, link.clock, machine.memory,
        machine.pool.make_array<RegionTable::Descriptor>(RegionTable::capacity)
            .first<RegionTable::capacity>());
    disk::Request* held = nullptr;
    std::set<u64> admitted;
    OwnRequest own;
    std::array<u8, 12 * sector_size> buffer{};
};

TEST_F(IdeTest, AHeldRequestLooksBusyAndRunsAsItWasSeenWhateverTheGuestWrites) {
    cable.lag = [] { return 50; };
    guest_reads(5);
    EXPECT_EQ(status(), busy);
    guest_reads(9);
    EXPECT_EQ(story(), Story{});
    release(disk::Verdict::pass);
    command(read_dma, 9);
    while (status() != ready) {
    }
    EXPECT_EQ(story(), (Story{"200 at 5", "start", "ended"}));
}

TEST_F(IdeTest, AClientCanRedirectCompleteOrFailARequest) {
    for (const auto verdict : {disk::Verdict::pass, disk::Verdict::complete, disk::Verdict::fail}) {
        guest_reads(5);
        held->sector = 700;
        release(verdict);
        status();
        write_engine(0);
    }
    EXPECT_EQ(story(),
              (Story{"200 at 700", "start", "ended", "229 at 5", "ended", "0 at 5", "failed"}));
}

TEST_F(IdeTest, ARequestThatIsLetGoDuringAnOwnReadWaitsForIt) {
    guest_reads(5);
    begin_own(Kind::read, 1, 300);
    release(disk::Verdict::pass);
    EXPECT_EQ(status(), busy);
    EXPECT_EQ(channel->read_data(4), 0xffff'ffff);
    channel->poll();
    EXPECT_EQ(buffer[sector_size - 1], Cable::content(1, 300));
    EXPECT_EQ(story(), (Story{"32 at 300", "200 at 5", "start", "own ended"}));
    EXPECT_EQ(cable.running.device, 0);
}

TEST_F(IdeTest, AResetEndsAHeldRequestAtOnceAndReachesTheDeviceAfterAnOwnWrite) {
    guest_reads(5);
    begin_own(Kind::write, 0, bit(28));
    reset();
    EXPECT_EQ(status(), ata::status::busy);
    channel->poll();
    EXPECT_EQ(story(), (Story{"52 at 268435456", "failed", "reset", "own ended"}));
    EXPECT_EQ(status(), ready);
}

TEST_F(IdeTest, AnOwnRequestLeavesTheGuestItsErrorAndItsHalfWrittenRegisters) {
    command(ata::nop);
    status();
    cable.engine_status = 0;
    write(ata::lba_low, 7);
    begin_own(Kind::read, 1, 300);
    write(ata::lba_middle, 1);
    EXPECT_EQ(status(), Cable::aborted);
    EXPECT_EQ(channel->read_task(0, ata::lba_low), 7);
    channel->poll();
    EXPECT_EQ(status(), Cable::aborted);
    EXPECT_EQ(cable.engine_status, 0); // No interrupt.
    write(ata::command, 0x40);
    EXPECT_EQ(story().back(), "64 at 263");
    EXPECT_EQ(cable.running.device, 0);
}

TEST_F(IdeTest, ACommandAndItsEngineWaitForAnOwnRequestWhicheverCameFirst) {
    set_table(guest_table);
    write_engine(9);
    begin_own(Kind::flush, 0, 0, 0);
    command(read_log_dma, 3);
    story();
    channel->poll();
    EXPECT_EQ(story(), (Story{"71 at 3", "start", "own ended"}));
    EXPECT_EQ(status(), ready);
}

TEST_F(IdeTest, AnOwnRequestThatOutlastsItsClientStillHasTheDeviceToItself) {
    begin_own(Kind::read, 0, 300);
    disks.leave(Stage::redirect);
    guest_reads(5);
    channel->poll();
    EXPECT_EQ(story(), (Story{"32 at 300", "200 at 5", "start", "own ended"}));
    EXPECT_FALSE(disks.has_clients());
}

TEST_F(IdeTest, ADiskIsMeasuredByTheWordsOfItsIdentityThatItSupports) {
    cable.identity[2 * size_t{60}] = 9;
    cable.identity[2 * size_t{102}] = 1;
    for (const u64 size : {u64{9}, bit(32)}) {
        begin_own(Kind::measure, 0, 0);
        channel->poll();
        EXPECT_EQ(own.sector, size);
        cable.identity[2 * size_t{83} + 1] = 4;
    }
}

TEST_F(IdeTest, PiecesAreOfTheMultipleThatTheDeviceHasAcceptedOrReported) {
    EXPECT_EQ(first_piece_of_many(), 0);
    cable.identity[2 * size_t{59}] = 16;
    command(ata::identify_device);
    while (status() == has_data) {
        channel->read_data(4);
    }
    EXPECT_EQ(first_piece_of_many(), 16);
    for (const u8 multiple : {128, 129}) {
        command(ata::set_multiple_mode, 0, multiple);
        EXPECT_EQ(first_piece_of_many(), 128);
    }
}

TEST_F(IdeTest, PiecesCarryTheDataBothWaysAndNoneOfItReachesTheDevice) {
    command(ata::set_multiple_mode, 0, 2);
    for (const u8 code : {read_multiple, write_multiple}) {
        command(code, 10, 3);
        release(disk::Verdict::in_pieces);
        for (const Range piece : {Range{10, 2}, Range{12, 1}}) {
            const u32 words = piece.size * sector_size / 4;
            for (u32 word = 0; word < words && code == write_multiple; ++word) {
                ASSERT_EQ(status(), has_data);
                channel->write_data(word, 4);
            }
            ASSERT_EQ(status(), busy);
            ASSERT_TRUE(held->sector == piece.start && held->sectors == piece.size);
            u32* data = pointer_to<u32>(held->memory[0].start);
            for (u32 word = 0; word < words; ++word) {
                const u32 before = std::exchange(data[word], ~word);
                ASSERT_TRUE(code == read_multiple || before == word);
            }
            release(disk::Verdict::complete);
            for (u32 word = 0; word < words && code == read_multiple; ++word) {
                ASSERT_EQ(status(), has_data);
                ASSERT_EQ(channel->read_data(4), ~word);
            }
        }
        EXPECT_EQ(status(), ready);
    }
    EXPECT_EQ(story(), (Story{"198 at 0", "229 at 10", "229 at 10", "ended", "229 at 10",
                              "229 at 10", "ended"}));
}

TEST_F(IdeTest, ARestoredChannelHasItsInterruptAndSubmitsItsHeldRequestAnew) {
    command(ata::set_multiple_mode, 0, 4);
    guest_reads(5);
    ASSERT_TRUE(channel->is_quiet());
    channel->save(0);
    release(disk::Verdict::fail);
    write_engine(0);
    command(ata::set_multiple_mode, 0, 8);
    command(ata::read_sectors, 9);
    release(disk::Verdict::pass);
    EXPECT_FALSE(channel->is_quiet());
    cable.engine_status = 0;
    ASSERT_TRUE(settles());
    channel->restore(0);
    EXPECT_EQ(cable.engine_status, 4);
    story();
    release(disk::Verdict::pass);
    EXPECT_EQ(status(), ready);
    EXPECT_EQ(story(), (Story{"200 at 5", "start", "ended"}));
    EXPECT_EQ(first_piece_of_many(), 4);
}

TEST_F(IdeTest, ADeadDeviceFailsTheOwnRequestsThatARollbackWaitsFor) {
    cable.lag = [] { return ~0U; };
    command(ata::check_power_mode);
    begin_own(Kind::read, 0, 300);
    ASSERT_TRUE(settles());
    EXPECT_EQ(story(), (Story{"229 at 0", "reset", "own failed"}));
}

TEST_F(IdeTest, ARequestToAChannelWithNoDeviceIsNotInTheWayOfACheckpoint) {
    cable.is_empty = true;
    command(ata::read_sectors);
    release(disk::Verdict::pass);
    EXPECT_TRUE(channel->is_quiet());
    EXPECT_EQ(story(), Story{"failed"});
}

// Its client lets few requests pass, as in an interval.
struct HostileGuestTest : IdeTest {
    static constexpr u8 address_offset = 0x09, erase_unit = 0xf4;

    HostileGuestTest() {
        cable.lag = [this] { return is_prompt ? 0 : random() % 3 * (random() % 30); };
        cable.on_command = [this](Cable::Command command) { judge(command); };
        cable.on_dma = [this](Range region) {
            EXPECT_TRUE(admitted.contains(region.start));
            ++counts["dma"];
        };
        word_at(guest_table + 8) = bit(63) | u64{4096} << 32 | (ram.start + 2 * mib);
        word_at(guest_table + 16) = bit(63) | u64{4096} << 32 | reserved.start;
    }

    void judge(Cable::Command command) {
        ASSERT_TRUE(command.code != erase_unit && command.code != ata::sleep);
        ASSERT_FALSE(command.code == ata::set_features && command.feature == address_offset);
        if (const auto op = ata::kind_of(command.code).op; op == Op::read || op == Op::write) {
            const auto is = [&](u32 device, u64 sector, u64 sectors, bool is_write) {
                return command.device == device && command.sector == sector &&
                       command.sectors == sectors && is_write == (op == Op::write);
            };
            ASSERT_TRUE(
                is(passed.device, passed.sector, passed.sectors, passed.op == Op::write) ||
                (own.owner != nullptr && is(own.device, own.sector, own.buffer.size() / sector_size,
                                            own.kind == Kind::write)));
            ++counts["commands"];
        }
    }

    void own_request_ended(bool succeeded) override {
        EXPECT_TRUE(succeeded);
        for (size_t at = 0; at < own.buffer.size() && own.kind == Kind::read; at += 256) {
            EXPECT_EQ(own.buffer[at], Cable::content(own.device, own.sector + at / sector_size));
        }
        own.owner = nullptr;
        ++counts["own"];
    }

    void give_verdict() {
        if (held->is_piece) {
            std::memset(pointer_to<u8>(held->memory[0].start), 1, held->memory[0].size);
            ++counts["pieces"];
            release(random() % 8 != 0 ? disk::Verdict::complete : disk::Verdict::fail);
        } else if (held->op != Op::other && random() % 2 == 0) {
            passed = *held;
            admit_dma(0, held->memory);
            release(disk::Verdict::pass);
        } else {
            release(any({disk::Verdict::fail, disk::Verdict::complete, disk::Verdict::in_pieces}));
        }
    }

    template <class T>
    T any(std::initializer_list<T> choices) {
        return choices.begin()[random() % choices.size()];
    }

    void guest_step() {
        const u64 choice = random() % 100;
        if (choice < 35) {
            write(ata::features, any<u8>({address_offset, 0x02}));
            write(ata::count, any({1, 1, 2, 128, 200}));
            write(any({ata::lba_low, ata::lba_middle, ata::count}), random() % 3);
            write(ata::device, any({0x40, 0x50, 0x40, 0x50, 0}));
        } else if (choice < 60) {
            write(ata::command,
                  any({0x20, 0x24, 0x30, 0x34, 0xc4, 0xc5, 0xc8, 0xca, 0x25, 0x35, 0xe7,
                       0x00, 0x08, 0x40, 0x47, 0x90, 0xc6, 0xe6, 0xec, 0xef, 0xf4}));
        } else if (choice < 72) {
            set_table(guest_table + u64{8} * any({0, 0, 1, 1, 2}));
            write_engine(any({0, 1, 8, 9, 9}));
        } else if (choice < 82) {
            const bool reads = random() % 2 == 0;
            const unsigned size = any({2, 4, 4});
            for (unsigned count = random() % 300; count != 0; --count) {
                reads ? void(channel->read_data(size)) : channel->write_data(0xeeee'eeee, size);
            }
        } else if (choice < 90) {
            channel->write_control(0, any({0, 2, 4, 4}));
            if (random() % 8 != 0) {
                channel->write_control(0, 0);
            }
        } else {
            status();
        }
    }

    std::mt19937_64 random{1}; // NOLINT: the same each time.
    bool is_prompt = false;
    disk::Request passed;
    std::map<std::string, unsigned> counts;
};

TEST_F(HostileGuestTest, NothingRunsButWhatWasAdmittedAndARollbackAlwaysSettles) {
    channel->save(0);
    for (unsigned round = 0; round < 100'000 && !HasFailure(); ++round) {
        const u64 choice = random() % 100;
        if (choice < 70) {
            guest_step();
        } else if (choice < 80 && held != nullptr) {
            give_verdict();
        } else if (choice < 83 && own.owner == nullptr) {
            buffer.fill(0x11);
            begin_own(any({Kind::read, Kind::write}), random() % 2,
                      any({bit(20), bit(28) - 4, bit(40)}) + random() % 8, any({1, 1, 2, 12}));
        } else if (choice < 95) {
            channel->poll();
        } else if (choice < 99 && channel->is_quiet()) {
            channel->save(0);
            admitted.clear();
            ++counts["checkpoints"];
        } else if (choice == 99) {
            is_prompt = true;
            ASSERT_TRUE(settles());
            ASSERT_TRUE(own.owner == nullptr && held == nullptr && !cable.is_engine_active);
            is_prompt = false;
            admitted.clear();
            channel->restore(0);
        }
        if (cable.running.sector >= bit(20) && cable.running.sector != passed.sector) {
            ASSERT_EQ(cable.written.find('\xee'), std::string::npos);
        }
        cable.story.clear();
    }
    for (const char* name : {"dma", "commands", "own", "pieces", "checkpoints"}) {
        EXPECT_GT(counts[name], 30) << name;
    }
}

} // namespace
} // namespace uw
