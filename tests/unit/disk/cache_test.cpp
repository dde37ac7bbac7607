// The table of frames against a plain map, and the survey against mke2fs and against garbage.
#include "introspect/cache/frames.hpp"
#include "introspect/cache/runs.hpp"
#include "tests/unit/disk/survey_rig.hpp"

#include <random>

namespace uw::cache {
namespace {

using namespace model;

TEST(FramesTest, FindsEachPlaceAndEachFrameAsAPlainMapDoes) {
    Machine machine;
    std::mt19937_64 random(1); // NOLINT: the same each time.
    Frames frames(machine.map, random());
    ASSERT_TRUE(frames.prepare(machine.pool));
    EXPECT_LE(Frames::pages_needed(ram.size) * page_size,
              7 * (ram.size / page_size) + 2 * page_size);
    std::map<Frames::Index, Place> truth;
    for (unsigned round = 0; round < 300'000; ++round) {
        const Frames::Index frame = random() % frames.size();
        const Place place{static_cast<u32>(random() % 16),
                          random() % bit(round % 2 != 0 ? 36 : 16)};
        if (const auto known = truth.find(frame); known != truth.end()) {
            ASSERT_EQ(frames.place(frame), known->second);
            ASSERT_EQ(frames.find(known->second), frame);
            frames.remove(frame);
            ASSERT_EQ(frames.find(known->second), std::nullopt);
            truth.erase(known);
        } else if (!frames.find(place)) {
            ASSERT_EQ(frames.state(frame), State::none);
            frames.insert(frame, place, State::long_doubtful);
            truth[frame] = place;
        }
        ASSERT_EQ(frames.index_of(frames.page_of(frame)), frame);
    }
    EXPECT_EQ(frames.index_of({reserved.start}), std::nullopt);
}

struct RunsTest : testing::Test, Runs::Sink {
    void take(CpuId, const Runs::Run& run) override {
        story.emplace_back(run.kind.index(), run.first.sector / 8, run.pages);
    }
    std::vector<std::tuple<size_t, u64, u32>> story;
};

TEST_F(RunsTest, NeighboursJoinInBothDirectionsAndEachPageKeepsItsOrder) {
    Runs runs(*this);
    for (const u64 page : {5, 4, 6, 20}) {
        runs.add(0, {0, 8 * page}, Cause::read);
    }
    for (const u64 page : {3, 4, 5}) {
        runs.add(0, {0, 8 * page}, Promotion::read);
    }
    runs.flush(0);
    EXPECT_EQ(story, (decltype(story){{1, 4, 3}, {1, 20, 1}, {0, 3, 1}, {0, 4, 2}}));
}

struct SurveyTest : SurveyRig {
    SurveyTest() { shell("mke2fs -qF -J size=16 " + GetParam() + " $DISK 300M"); }
};

TEST_P(SurveyTest, FindsTheWholeJournalAndEveryBitmap) {
    survey();
    ASSERT_TRUE(latest != nullptr && latest->is_ext() && latest->knows_journal);
    u64 sectors = 0;
    for (const Range part : latest->journal) {
        sectors += part.size;
    }
    EXPECT_NEAR(static_cast<double>(sectors), 32768 + 80, 80); // With its map.
    const u64 block = latest->ext.block_size;
    EXPECT_EQ(latest->groups.size(), (300 * mib / block + 8 * block - 1) / (8 * block));
}

TEST_P(SurveyTest, GarbageCostsFewReadsAndLeaksNoMemory) {
    std::mt19937_64 random(1); // NOLINT: the same each time.
    constexpr std::array<u8, 8> entry{0x05, 0, 0, 0, 2, 0, 0, 0};
    for (unsigned round = 0; round < 600; ++round) {
        EXPECT_LT(survey([&](std::vector<u8>& data) {
                      for (unsigned count = 0; count < round % 16; ++count) {
                          const u64 at = random() % 2 != 0 ? 1024 + random() % 340 : random();
                          data[at % data.size()] = random() % 3 != 0 ? random() : 0;
                      }
                      if (round % 50 == 0) { // A chain of logical partitions with no end.
                          std::fill(&data[446], &data[510], 0);
                          std::ranges::copy(entry, &data[450]);
                          data[510] = 0x55;
                          data[511] = 0xaa;
                      }
                  }),
                  2000);
    }
    expect_no_leak();
}

INSTANTIATE_TEST_SUITE_P(, SurveyTest, testing::Values("-t ext4 -b 4096", "-t ext3 -b 1024"));

} // namespace
} // namespace uw::cache
