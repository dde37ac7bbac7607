// What a booted guest does not show: stale translations, odd instructions and odd reports.
#include "introspect/hidden/inflater.hpp"
#include "introspect/hidden/report.hpp"
#include "tests/unit/hv/guest_tables.hpp"

#include <gtest/gtest.h>

#include <cstring>

namespace uw::hidden {
namespace {

using namespace model;
using Causes = std::vector<std::string>;

constexpr u64 text = 0x40'1000;
constexpr u64 frame = ram.start + 64 * mib;
constexpr u64 add_then_return = 0xc3'c8'01'48; // add %rcx, %rax; ret
constexpr u64 with_jump = 0xc3'c8'fe'eb;
constexpr Ticks millisecond = 1'000'000;

struct InflaterTest : testing::Test, Inflater::Observer {
    InflaterTest() {
        tables.map(paging, text, frame | user_page);
        word_at(frame) = add_then_return;
        EXPECT_TRUE(inflater->start());
        inflater->add_candidate(1);
        inflater->add_candidate(3);
        inflater->begin(0);
    }

    bool is_alive(const Inflater::Patch& patch) override { return patch.space != dead; }
    void removed(CpuId, const Inflater::Patch&, std::string_view cause) override {
        causes.emplace_back(cause);
    }

    // True if the CPU is now to spin.
    bool look(CpuId cpu, u64 space, Instruction at = {{text}, 64}, bool in_user_mode = true) {
        advice = inflater->look(cpu, {space, paging, in_user_mode, at, time, time},
                                Inflater::Occasion::timer);
        if (advice.spin_at) {
            machine.cpu(cpu).patch_code(advice.spin_at->value, jump_to_itself);
        }
        return advice.spin_at.has_value();
    }

    Machine machine;
    GuestTables tables;
    Paging paging{Paging::Mode::four_levels, {tables.take_page()}};
    Clock clock{1000 * millisecond, 0};
    std::array<Inflater::CpuState, 2> states;
    std::unique_ptr<Inflater> inflater = std::make_unique<Inflater>(
        machine.memory, machine.watches, machine.doorbells, clock, *this, states);
    Inflater::Advice advice;
    Ticks time = 0;
    u64 dead = 0;
    Causes causes;
};

TEST_F(InflaterTest, OnlyTheCandidatesCpuFetchesTheJumpAndNoneReadsIt) {
    EXPECT_EQ(machine.cpu(0).fetch(frame), add_then_return); // And keeps the translation.
    EXPECT_TRUE(look(0, 1));
    EXPECT_FALSE(look(1, 2));
    EXPECT_EQ(machine.cpu(0).fetch(frame), with_jump);
    EXPECT_EQ(machine.cpu(1).fetch(frame), add_then_return);
    EXPECT_EQ(machine.cpu(0).read(frame), add_then_return);
    EXPECT_EQ(word_at(frame), add_then_return);
}

TEST_F(InflaterTest, AWriteByAnotherCpuEndsEveryPatchOfThePageAtOnce) {
    EXPECT_TRUE(look(1, 3) && look(0, 1));
    EXPECT_EQ(machine.cpu(0).fetch(frame + 8), 0);
    machine.cpu(1).write(frame + 8, 7);
    EXPECT_EQ(machine.cpu(0).fetch(frame + 8), 7);
    EXPECT_EQ(machine.cpu(0).fetch(frame), add_then_return);
    EXPECT_EQ(causes, (Causes{"write", "write"}));
    EXPECT_EQ(machine.leaf(frame).access, Access::all);
}

TEST_F(InflaterTest, APageStaysWatchedUntilItsLastPatchHasGone) {
    EXPECT_TRUE(look(1, 3) && look(0, 1));
    dead = 1;
    inflater->sweep(0, time);
    EXPECT_EQ(machine.cpu(0).fetch(frame), add_then_return);
    EXPECT_NE(machine.leaf(frame).access, Access::all);
    inflater->sweep(0, time + (Inflater::lifetime_milliseconds + 1) * millisecond);
    EXPECT_EQ(causes, (Causes{"exit", "time"}));
    EXPECT_EQ(machine.leaf(frame).access, Access::all);
}

TEST_F(InflaterTest, APatchEndsWhenItsCodeMovesOrADeviceReplacesIt) {
    EXPECT_TRUE(look(0, 1) && look(1, 3));
    word_at(frame) = 0x90'90'90'90;
    EXPECT_FALSE(look(0, 1));
    word_at(frame) = word_at(frame + page_size) = add_then_return;
    tables.map(paging, text, (frame + page_size) | user_page);
    EXPECT_FALSE(look(1, 3));
    EXPECT_EQ(causes, (Causes{"unmapped", "unmapped"}));
}

TEST_F(InflaterTest, TheJumpCoversOneWholeInstructionOfUserCode) {
    word_at(frame + 8) = 0x0f'b1'0f'f0;                // lock cmpxchg %ecx, (%rdi)
    word_at(frame + page_size - 8) = 0x01'48ULL << 48; // An add that ends in the next page.
    tables.map(paging, text + 2 * page_size, frame | kernel_page);
    tables.map(paging, text + 3 * page_size, reserved.start | user_page);
    for (const u64 offset : {3UL, 8UL, page_size - 2, page_size, 2 * page_size, 3 * page_size}) {
        EXPECT_FALSE(look(0, 1, {{text + offset}, 64})) << offset;
    }
    EXPECT_FALSE(look(0, 1, {{text}, 32})); // There its first byte is a DEC.
    EXPECT_FALSE(look(0, 1, {{text + 1}, 16}));
    EXPECT_FALSE(look(0, 1, {{text}, 64}, false));
    EXPECT_TRUE(look(0, 1, {{text + 1}, 32}));
}

TEST_F(InflaterTest, ACandidateSpinsForItsBudgetWithRestsAndIsThenLeftAlone) {
    Ticks resting = 0;
    for (bool spins = look(0, 1); advice.look_after != never; spins = look(0, 1)) {
        time += advice.look_after;
        resting += spins ? 0 : advice.look_after;
    }
    const Ticks budget = Inflater::budget_milliseconds * millisecond;
    EXPECT_EQ(inflater->take_spin_time(1), budget);
    EXPECT_EQ(time, budget + resting);
    EXPECT_EQ(resting, (causes.size() - 1) * Inflater::rest_milliseconds * millisecond);
    EXPECT_GE(causes.size(), Inflater::budget_milliseconds / Inflater::longest_span_milliseconds);
}

struct ReportTest : testing::Test {
    // The nanoseconds that it accounts for, or -1.
    std::int64_t hand_in(const std::vector<UwProcess>& list, bool has_same_sender = true) {
        const auto room = report->room_for(list.size() * sizeof list[0]);
        std::memcpy(room.data(), list.data(), room.size());
        const auto summary = report->accept(100, has_same_sender);
        return summary ? static_cast<std::int64_t>(summary->nanoseconds) : -1;
    }

    std::unique_ptr<Report> report = std::make_unique<Report>();
};

TEST_F(ReportTest, TimeIsWhatEachProcessRanSinceTheListBefore) {
    EXPECT_EQ(hand_in({{1, 0, 5000, "old"}, {2, 0, 50, "a"}, {3, 0, 60, "b"}}), 110);
    // One goes on, one pid is used again, one process has gone and one is new.
    EXPECT_EQ(hand_in({{1, 0, 5001, "old"}, {2, 0, 20, "c"}, {4, 0, 70, "d"}}), 91);
}

TEST_F(ReportTest, ARivalsLowTimesDoNotShutTheTrueListOut) {
    EXPECT_EQ(hand_in({{1, 0, 5000, "init"}}), 0);
    EXPECT_EQ(hand_in({{1, 0, 0, "false"}}, false), 0);
    EXPECT_EQ(hand_in({{1, 0, 5010, "init"}}, false), 0);
    EXPECT_EQ(hand_in({{1, 0, 5030, "init"}}), 20);
}

TEST_F(ReportTest, NonsenseLeavesTheLastGoodListInPlace) {
    EXPECT_EQ(hand_in({{1, 0, 10, "a"}, {2, 0, 10, "b"}}), 20);
    EXPECT_EQ(hand_in({{1, 0, 111, "a"}}), -1);
    EXPECT_EQ(hand_in({{3, 0, 0, "a"}, {1, 0, 10, "a"}}), -1);
    EXPECT_TRUE(report->has(2) && !report->has(3));
    EXPECT_EQ(hand_in({{1, 0, 110, "a"}}), 100);
}

} // namespace
} // namespace uw::hidden
