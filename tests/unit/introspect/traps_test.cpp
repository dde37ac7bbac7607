// On processors that keep stale translations, which Bochs does not.
#include "introspect/probes/traps.hpp"
#include "tests/unit/hv/guest_tables.hpp"
#include "tests/unit/hv/recording_watcher.hpp"

#include <gtest/gtest.h>

namespace uw::probes {
namespace {

using namespace model;

constexpr u64 code = ram.start + 5 * mib;
constexpr u64 original = 0x1111'1111'1111'1111;
constexpr u64 trapped = 0x1111'1111'1111'cc11;

struct TrapsTest : testing::Test {
    TrapsTest() {
        EXPECT_TRUE(traps.start());
        word_at(code) = original;
        EXPECT_EQ(machine.cpu(1).fetch(code), original);
        used = machine.pool.used();
        EXPECT_EQ(traps.insert({code + 1}), Outcome::done);
    }

    Machine machine;
    Traps traps{machine.memory, machine.watches, machine.pool};
    u64 used = 0;
};

TEST_F(TrapsTest, EveryCpuRunsTheTrapAndNoneReadsIt) {
    for (const CpuId id : {0, 1}) {
        EXPECT_EQ(machine.cpu(id).read(code), original);
        EXPECT_EQ(machine.cpu(id).fetch(code), trapped);
    }
    EXPECT_EQ(word_at(code), original);
}

TEST_F(TrapsTest, TheCopyFollowsWritesAndKeepsItsTrap) {
    machine.cpu(0).write(code, 0x2222);
    EXPECT_EQ(machine.cpu(1).fetch(code), 0xcc22);
    EXPECT_EQ(machine.cpu(1).read(code), 0x2222);

    const std::array<u8, 2> patch{0x33, 0x33};
    ASSERT_TRUE(machine.memory.write(0, {code}, patch));
    EXPECT_EQ(machine.cpu(1).fetch(code), 0xcc33);
}

TEST_F(TrapsTest, ARefusedWriteShowsNeitherItselfNorTheTrap) {
    RecordingWatcher guard(machine, Access::write);
    guard.verdict = Verdict::refuse;
    ASSERT_TRUE(guard.watch(code));
    machine.cpu(0).write(code, 0);
    EXPECT_EQ(machine.cpu(0).read(code), original);
    EXPECT_EQ(machine.cpu(0).fetch(code), trapped);
}

TEST_F(TrapsTest, AWatchOnFetchesDoesNotGetRoundIt) {
    RecordingWatcher watcher(machine, Access::execute);
    ASSERT_TRUE(watcher.watch(code));
    EXPECT_EQ(machine.cpu(0).fetch(code), trapped);
    EXPECT_EQ(watcher.asked.size(), 1);
}

TEST_F(TrapsTest, TheLastRemovalRestoresThePageAndThePool) {
    ASSERT_EQ(traps.insert({code + 1}), Outcome::done);
    ASSERT_EQ(traps.insert({code}), Outcome::done);
    traps.remove({code + 1});
    traps.remove({code});
    EXPECT_EQ(machine.cpu(1).fetch(code), trapped);
    traps.remove({code + 1});
    EXPECT_EQ(machine.cpu(1).fetch(code), original);
    machine.watches.tidy();
    EXPECT_EQ(machine.pool.used(), used);
}

TEST_F(TrapsTest, OnlyGuestRamTakesOneAndOnlySoMany) {
    EXPECT_EQ(traps.insert({reserved.start}), Outcome::not_ram);
    EXPECT_EQ(traps.insert({ram.end()}), Outcome::not_ram);
    for (size_t count = 1; count < Traps::capacity; ++count) {
        ASSERT_EQ(traps.insert({code + count * page_size}), Outcome::done);
    }
    EXPECT_EQ(traps.insert({code}), Outcome::no_memory);
}

TEST_F(TrapsTest, OneWhoseMappingHasGoneIsLostButNotAmidARollback) {
    constexpr u64 other = code + page_size;
    constexpr u64 address = 0x5000'0000;
    GuestTables tables;
    const Paging paging{Paging::Mode::four_levels, {tables.take_page()}};
    tables.map(paging, address, other | kernel_page);
    word_at(other) = original;
    ASSERT_EQ(traps.insert({other + 1}, {paging, {address + 1}}), Outcome::done);
    EXPECT_FALSE(traps.has_lost_any());

    tables.map(paging, address, 0);
    traps.trust_tables(false);
    machine.cpu(0).write(other, original);
    EXPECT_FALSE(traps.has_lost_any());
    EXPECT_EQ(machine.cpu(1).fetch(other), trapped);

    traps.trust_tables(true);
    machine.cpu(0).write(other, original);
    EXPECT_EQ(machine.cpu(1).fetch(other), original);
    tables.map(paging, address, other | kernel_page);
    EXPECT_TRUE(traps.has_lost_any());
    EXPECT_EQ(machine.cpu(1).fetch(code), trapped);
}

TEST_F(TrapsTest, OneInCodeThatWasFreedIsLostThoughItIsStillMapped) {
    constexpr u64 other = code + page_size;
    GuestTables tables;
    const Paging paging{Paging::Mode::four_levels, {tables.take_page()}};
    tables.map(paging, page_size, other | kernel_page);
    ASSERT_EQ(traps.insert({other}, {paging, {page_size}}), Outcome::done);
    machine.cpu(0).write(other, 0xcccc'cccc'cccc'cccc);
    machine.cpu(0).write(other, original);
    EXPECT_EQ(machine.cpu(1).fetch(other), original);
}

TEST(Traps, NeedExecuteOnlyPages) {
    Machine machine({.execute_only = false});
    Traps traps(machine.memory, machine.watches, machine.pool);
    ASSERT_TRUE(traps.start());
    EXPECT_EQ(traps.insert({code}), Outcome::unsupported);
}

} // namespace
} // namespace uw::probes
