#include "tests/unit/cow/disk_rig.hpp"

namespace uw::cow {
namespace {

void commit_for_good(Rig& rig) {
    while (rig.commit() == Progress::half_done) {
        rig.drain();
    }
}

void take_random_step(Rig& rig, bool may_end) {
    const u32 device = rig.random() % disk_count;
    const u64 choice = rig.random() % 1000;
    const bool must_end = std::exchange(rig.share.complaints, 0) != 0 && !rig.past.empty();
    if (must_end || (choice < 6 && may_end && !rig.past.empty())) {
        rig.random() % 2 == 0 ? rig.roll_back() : commit_for_good(rig);
    } else if (choice < 9 && rig.past.size() < 4) {
        rig.checkpoint();
    } else if (choice < 20) {
        rig.reset(device);
    } else if (choice < 30 && !rig.past.empty() && rig.redirector->gate() != Gate::shut) {
        rig.expect_past(rig.random() % rig.past.size(), device, {rig.random() % 1100, 24});
    } else if (choice < 60) {
        rig.redirector->set_gate(static_cast<Gate>(choice < 50 ? 0 : choice % 3));
    } else if (choice < 200) {
        rig.redirector->poll();
    } else if (choice < 700) {
        rig.serve(device);
    } else if (!rig.obey(device) && !rig.jobs[device].is_on) {
        rig.start(device, rig.random() % 2 == 0 ? Op::read : Op::write, rig.any_sectors(device),
                  rig.random() % 4 != 0);
    }
}

TEST(RedirectorTest, TheGuestReadsWhatItWroteAndTheDisksChangeOnlyByACommit) {
    for (const unsigned variant : {0, 1, 2, 3}) {
        SCOPED_TRACE(variant);
        Rig rig(variant % 2 == 0, variant);
        rig.errors_a_thousand = variant / 2 * 3;
        u64 most_spilled = 0;
        for (unsigned round = 0; round < 30'000 && !testing::Test::HasFailure(); ++round) {
            take_random_step(rig, round / 5000 % 2 == 0);
            most_spilled = std::max(most_spilled, rig.overlay->spilled());
        }
        EXPECT_EQ(most_spilled > 100, rig.has_scratch);
        rig.errors_a_thousand = 0;
        while (!rig.past.empty()) {
            commit_for_good(rig);
        }
        rig.redirector->set_gate(Gate::open);
        rig.drain();
        for (u32 device = 0; device < disk_count; ++device) {
            for (u64 number = 0; number < sizes[device]; ++number) {
                ASSERT_TRUE(rig.run(device, Op::read, {number, 1}));
            }
        }
        EXPECT_TRUE(rig.redirector->is_idle());
        EXPECT_EQ(rig.overlay->spilled(), 0);
        EXPECT_EQ(rig.machine.pool.used(), rig.used_at_first);
    }
}

TEST(RedirectorTest, AWriteThatFindsTheStoreFullWaitsAndEndsAfterACommit) {
    for (const bool has_scratch : {false, true}) {
        Rig rig(has_scratch);
        ASSERT_TRUE(rig.checkpoint());
        rig.share.leave(has_scratch ? 400 : 180);
        unsigned count = 0;
        for (; rig.run(0, Op::write, {400 + count % 19 * longest, longest}); ++count) {
            if (count % 19 == 18) {
                ASSERT_TRUE(rig.checkpoint());
            }
        }
        EXPECT_TRUE(rig.jobs[0].is_on);
        EXPECT_EQ(rig.share.complaints, 1);
        while (!rig.past.empty()) {
            ASSERT_EQ(rig.commit(), Progress::done);
        }
        rig.drain();
        EXPECT_TRUE(rig.jobs[0].has_succeeded);
        EXPECT_TRUE(rig.agree({rig.channels[0].disk.cached, rig.channels[1].disk.cached},
                              rig.belief.images));
    }
}

TEST(RedirectorTest, AnUnknownCommandIsRefusedWhereItCouldDoHarmWhenItsTurnComes) {
    Rig rig(true);
    EXPECT_TRUE(rig.run(0, Op::other, {}));
    EXPECT_FALSE(rig.run(1, Op::other, {}));
    rig.redirector->set_gate(Gate::shut);
    EXPECT_FALSE(rig.run(0, Op::other, {}));
    ASSERT_TRUE(rig.checkpoint());
    rig.drain();
    EXPECT_FALSE(rig.jobs[0].is_on || rig.jobs[0].has_succeeded);
    EXPECT_TRUE(rig.run(0, Op::flush, {}));
}

TEST(RedirectorTest, ADiskIsMeasuredAnewAfterACommandThatMayHaveShrunkIt) {
    Rig rig(false);
    for (const u64 size : {sizes[0], u64{1000}}) {
        ASSERT_TRUE(rig.run(0, Op::other, {}));
        rig.channels[0].disk.cached.resize(size);
        ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {0, 1}));
        EXPECT_EQ(rig.redirector->sectors_of(0), size);
        EXPECT_EQ(rig.commit(), Progress::done);
    }
}

TEST(RedirectorTest, EachSectorCountsOnceInALayerAndInTheOneItMergesInto) {
    Rig rig(false);
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {3, 10}) && rig.checkpoint() &&
                rig.run(0, Op::write, {11, 4}) && rig.run(0, Op::write, {12, 4}));
    EXPECT_EQ(rig.overlay->sectors_in(1), 5);
    rig.commit();
    EXPECT_EQ(rig.overlay->sectors_in(0), 13);
}

} // namespace
} // namespace uw::cow
