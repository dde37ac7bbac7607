// The cases that a booted Linux does not produce. tests/boot/ holds those that it does.
#include "introspect/processes/tracker.hpp"
#include "tests/unit/hv/guest_tables.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw::processes {
namespace {

using namespace model;
using Story = std::vector<std::string>;

constexpr u64 stack = 0x7ffd'1234'5000;
constexpr u64 stack_slot = u64{8} * 255;

struct TrackerTest : testing::Test, Observer {
    explicit TrackerTest(const Options& options = {}) : machine(options) {
        EXPECT_TRUE(tracker->start());
        for (const CpuId id : {0, 1}) {
            machine.cpu(id).on_root_loaded = [this, id](u64 operand) {
                Vcpu& vcpu = *machine.cpu(id).vcpu;
                vcpu.set_quiet_roots(tracker->root_loaded(id, vcpu.paging(), operand));
            };
        }
    }

    void started(CpuId, const Space& space) override {
        story.push_back("start " + std::to_string(space.id));
    }
    void ended(CpuId, const Space& space) override {
        story.push_back("exit " + std::to_string(space.id));
        last = space;
    }
    void lost_track(CpuId, Physical) override { story.emplace_back("lost"); }
    void undone(const Space& space) override {
        story.push_back("undone " + std::to_string(space.id));
    }
    void revived(const Space& space) override {
        story.push_back("revived " + std::to_string(space.id));
    }
    Ticks busy_time(CpuId) const override { return time; }

    static Paging paging(u64 root) { return {Paging::Mode::four_levels, {root}}; }

    u64 make_space(u64 leaf_bits = user_page) {
        const u64 root = tables.take_page();
        tables.map(paging(root), stack, tables.take_page() | leaf_bits);
        return root;
    }

    Machine machine;
    GuestTables tables;
    std::array<Tracker::CpuState, 2> states;
    std::unique_ptr<Tracker> tracker =
        std::make_unique<Tracker>(machine.memory, machine.watches, machine.pool, *this, states);
    Processor& cpu = machine.cpu(0);
    Ticks time = 0;
    Story story;
    Space last;
};

struct TrackerOnAmdTest : TrackerTest {
    TrackerOnAmdTest() : TrackerTest({.walks_are_writes = true}) {}

    bool is_watched(u64 page) const { return machine.leaf(page).access != Access::all; }

    u64 idle = make_space(kernel_page);
    u64 root = make_space();
};

TEST_F(TrackerOnAmdTest, ARootIsWatchedOnlyWhileNoCpuHasItLoaded) {
    cpu.load_cr3(root);
    machine.cpu(1).load_cr3(root);
    cpu.load_cr3(idle);
    EXPECT_FALSE(is_watched(root));
    machine.cpu(1).load_cr3(idle);
    EXPECT_TRUE(is_watched(root));
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(story, (Story{"start 1", "exit 1"}));
}

TEST_F(TrackerOnAmdTest, ARootThatWasEmptiedWhileLoadedEndsBeforeTheNextStartsOrAtAHalt) {
    const u64 next = make_space();
    cpu.load_cr3(root);
    cpu.write(root + stack_slot, 0);
    cpu.load_cr3(next);
    cpu.write(next + stack_slot, 0);
    tracker->halted(0);
    EXPECT_EQ(story, (Story{"start 1", "exit 1", "start 2", "exit 2"}));
    EXPECT_FALSE(is_watched(root) || is_watched(next));
}

TEST_F(TrackerOnAmdTest, ARecallDoesNotReviveTheSpaceThatIsRunning) {
    cpu.load_cr3(root);
    ASSERT_TRUE(tracker->remember(0));
    tracker->recall(0);
    tracker->root_loaded(0, paging(root), root);
    EXPECT_EQ(story, Story{"start 1"});
    EXPECT_FALSE(is_watched(root));
}

TEST_F(TrackerTest, PortionsListEachSpaceOnceWithItsTimeSoFar) {
    std::map<u64, Ticks> expected;
    for (u64 id = 1; id <= 300; ++id) {
        cpu.load_cr3(make_space());
        time += expected[id] = id;
    }
    std::map<u64, Ticks> listed;
    size_t cursor = 0;
    do {
        Tracker::Listing listing;
        cursor = tracker->list(cursor, listing);
        for (const Space& space : listing) {
            EXPECT_TRUE(listed.emplace(space.id, space.cpu_time).second);
            EXPECT_EQ(space.entered_from, space.id - 1);
        }
    } while (cursor != 0);
    EXPECT_EQ(listed, expected);
}

TEST_F(TrackerTest, ForgottenSpacesAreUnwatchedAndStartAnew) {
    const u64 root = make_space();
    cpu.load_cr3(root);
    tracker->forget_all();
    cpu.vcpu->set_quiet_roots({});
    EXPECT_EQ(machine.leaf(root).access, Access::all);
    cpu.load_cr3(root);
    EXPECT_EQ(story, (Story{"start 1", "start 2"}));
}

TEST_F(TrackerTest, TwinsArePairedByWhatTheyMapAndNotByWhereTheyLie) {
    const u64 root = make_space();
    const u64 twin = ram.start + 100 * mib;
    word_at(twin + stack_slot) = word_at(root + stack_slot);
    for (int call = 0; call < 100; ++call) {
        cpu.load_cr3(root | 2 | bit(63));
        cpu.load_cr3(twin | 1 | bit(63));
    }
    EXPECT_EQ(story, Story{"start 1"});
    EXPECT_EQ(cpu.exits, 2);

    cpu.load_cr3(make_space());
    EXPECT_EQ(story, (Story{"start 1", "start 2"}));
}

TEST_F(TrackerTest, OnceTwinsWereNeighboursATrueOneThereCostsNoExit) {
    const auto make_pair = [&](u64 root, u64 twins_entry) {
        tables.map(paging(root), stack, tables.take_page() | user_page);
        word_at(root + page_size + stack_slot) = word_at(twins_entry + stack_slot);
        cpu.load_cr3(root | 1);
        cpu.load_cr3((root + page_size) | 0x801);
    };
    const u64 roots = ram.start + 100 * mib;
    make_pair(roots, roots);
    make_pair(roots + mib, roots + mib);
    EXPECT_EQ(cpu.exits, 3);
    EXPECT_EQ(tracker->id_at({roots + mib + page_size}), 2);

    make_pair(roots + 2 * mib, make_space());
    EXPECT_EQ(story, (Story{"start 1", "start 2", "start 3", "start 4"}));
}

TEST_F(TrackerTest, AUserPageIsFoundAtAnyIndexAndAnEarlierFindProvesNothing) {
    const u64 parent = make_space();
    for (u64 index = 0; index < x86::table_entries; ++index) {
        for (const u64 bits : {user_page, kernel_page}) {
            const u64 root = tables.take_page();
            tables.map(paging(root), (index / 2 << 39) + index * 0x4020'1000, ram.start | bits);
            cpu.load_cr3(parent);
            cpu.load_cr3(root);
            EXPECT_EQ(tracker->id_at({root}), bits == user_page ? index + 2 : 0);
        }
    }
}

TEST_F(TrackerTest, SharingSomeMemoryDoesNotMakeTwins) {
    const u64 first = make_space();
    const u64 second = make_space();
    tables.map(paging(first), 0x1000, tables.take_page() | user_page);
    word_at(second) = word_at(first);
    cpu.load_cr3(first);
    cpu.load_cr3(second);
    EXPECT_EQ(story, (Story{"start 1", "start 2"}));
}

TEST_F(TrackerTest, ARootPageThatIsReusedAtOnceIsANewSpace) {
    const u64 root = make_space();
    const u64 entry = word_at(root + stack_slot);
    cpu.load_cr3(root);
    cpu.load_cr3(make_space(kernel_page));
    machine.cpu(1).write(root + stack_slot, 0);
    machine.cpu(1).write(root + stack_slot, entry);
    cpu.load_cr3(root);
    EXPECT_EQ(story, (Story{"start 1", "exit 1", "start 2"}));
}

TEST_F(TrackerTest, ASpaceWhoseTablesArePagedOutLivesUntilTheirEntriesAreCleared) {
    const u64 root = make_space();
    cpu.load_cr3(root);
    cpu.write(root + stack_slot, word_at(root + stack_slot) & x86::entry::frame);
    EXPECT_EQ(story, Story{"start 1"});
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(story, (Story{"start 1", "exit 1"}));
}

TEST_F(TrackerTest, ARootThatGainsUserPagesWhileLoadedIsFoundBySampling) {
    const u64 root = make_space(kernel_page);
    cpu.load_cr3(root);
    EXPECT_EQ(story, Story{});
    tables.map(paging(root), 0x1000, tables.take_page() | user_page);
    tracker->sample(0, paging(root), true);
    EXPECT_EQ(story, Story{"start 1"});
}

TEST_F(TrackerTest, DecoyTablesDoNotHideAProcess) {
    const u64 root = tables.take_page();
    tables.map(paging(root), 0x1000, tables.take_page() | user_page);
    for (u64 decoy = 1; decoy < 200; ++decoy) {
        tables.map(paging(root), decoy * 512 * gib, tables.take_page() | kernel_page);
    }
    cpu.load_cr3(root);
    EXPECT_EQ(story, Story{"start 1"});
}

TEST_F(TrackerTest, UserCodeOnTablesOutsideRamIsReported) {
    cpu.load_cr3(reserved.start);
    EXPECT_EQ(story, Story{});
    tracker->sample(0, paging(reserved.start), true);
    EXPECT_EQ(story, Story{"lost"});
}

TEST_F(TrackerTest, AFullPoolIsReportedAndTheGuestRunsOn) {
    while (machine.pool.take_page() != nullptr) {
    }
    const u64 root = make_space();
    cpu.load_cr3(root);
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(story, Story{"lost"});
}

TEST_F(TrackerTest, AnEndingSpaceIsChargedForEveryCpuThatStillHasIt) {
    const u64 root = make_space();
    cpu.load_cr3(root);
    time = 30;
    machine.cpu(1).load_cr3(root);
    time = 100;
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(last.cpu_time, 100 + 70);
    EXPECT_EQ(last.switches, 2);
}

TEST_F(TrackerTest, BriefWakingsOfAnIdleCpuNeitherAddTimeNorTakeAnyAway) {
    const u64 root = make_space();
    cpu.load_cr3(root);
    time = 1'000'000;
    for (int waking = 0; waking < 100; ++waking) {
        tracker->halted(0);
        time += 2000;
    }
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(last.cpu_time, 1'000'000);
}

TEST_F(TrackerTest, ASpaceThatAWakingCpuSwitchesToIsChargedFromTheSwitch) {
    const u64 root = make_space();
    cpu.load_cr3(make_space());
    tracker->halted(0);
    time = 100;
    cpu.load_cr3(root);
    time = 300;
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(last.cpu_time, 200);
}

TEST_F(TrackerTest, ARecallGivesAReusedRootBackToItsSpaceWithItsTwinAndItsTime) {
    const u64 root = make_space();
    const u64 twin = ram.start + 100 * mib;
    const u64 entry = word_at(twin + stack_slot) = word_at(root + stack_slot);
    cpu.load_cr3(root);
    cpu.load_cr3(twin);
    time = 70;
    ASSERT_TRUE(tracker->remember(0));
    time = 500;
    cpu.load_cr3(make_space(kernel_page));
    cpu.write(root + stack_slot, 0);
    cpu.write(root + stack_slot, entry);
    cpu.load_cr3(root);
    tracker->recall(0);
    EXPECT_EQ(tracker->id_at({twin}), 1);
    cpu.write(root + stack_slot, 0);
    EXPECT_EQ(story, (Story{"start 1", "exit 1", "start 2", "undone 2", "revived 1", "exit 1"}));
    EXPECT_EQ(last.cpu_time, 70);
}

TEST_F(TrackerTest, NestedRecallsTellJustWhatDiffersAndLeaveNoMemoryTaken) {
    using Ids = std::map<u64, u64>; // By root. One that is no space has 0.
    const u64 used = machine.pool.used();
    const u64 idle = make_space(kernel_page);
    Ids ids;
    Ids entries;
    for (int count = 0; count < 12; ++count) {
        const u64 root = make_space();
        ids[root] = 0;
        entries[root] = word_at(root + stack_slot);
    }
    std::vector<Ids> moments;
    u64 last_id = 0;
    std::mt19937_64 random(1); // NOLINT: the same each time.
    for (unsigned round = 0; round < 3000; ++round) {
        const auto [root, id] = *std::next(ids.begin(), static_cast<int>(random() % ids.size()));
        const u64 choice = random() % 20;
        if (choice == 0 && moments.size() < Service::most_moments) {
            ASSERT_TRUE(tracker->remember(moments.size()));
            moments.push_back(ids);
        } else if (choice == 1 && !moments.empty()) {
            moments.pop_back();
            tracker->forget(moments.size());
        } else if (choice == 2 && !moments.empty()) {
            std::multiset<std::string> expected;
            for (const auto& [each, then] : moments.back()) {
                const u64 now = std::exchange(ids[each], then);
                if (now != then) {
                    expected.insert(
                        {"undone " + std::to_string(now), "revived " + std::to_string(then)});
                }
                word_at(each + stack_slot) = entries[each];
            }
            std::erase_if(expected, [](const std::string& line) { return line.ends_with(" 0"); });
            story.clear();
            tracker->recall(moments.size() - 1);
            ASSERT_EQ(std::multiset(story.begin(), story.end()), expected);
        } else if (id != 0) {
            cpu.write(root + stack_slot, ids[root] = 0);
        } else {
            word_at(root + stack_slot) = entries[root];
            cpu.load_cr3(root);
            cpu.load_cr3(idle);
            ids[root] = ++last_id;
        }
        for (const auto& [each, expected] : ids) {
            ASSERT_EQ(tracker->id_at({each}), expected);
            ASSERT_EQ(machine.leaf(each).access != Access::all, expected != 0);
        }
    }
    tracker->forget_all();
    machine.watches.tidy();
    EXPECT_EQ(machine.pool.used(), used);
}

} // namespace
} // namespace uw::processes
