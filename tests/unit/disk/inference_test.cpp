// The rules of docs/disk.md, for orders of events that a booted guest gives only now and then.
#include "introspect/cache/inference.hpp"
#include "tests/unit/hv/machine.hpp"

#include <gtest/gtest.h>

#include <ctime>
#include <random>

namespace uw::cache {
namespace {

using namespace model;
using disk::Op;
using Pages = std::multiset<u64>;

constexpr u64 swap_start = 10'240; // In pages, as all places here.

Physical frame(u64 number) {
    return {ram.start + number * page_size};
}

struct InferenceTest : testing::Test, Runs::Sink, SwapOwners::Lives, PageWatcher {
    InferenceTest() {
        EXPECT_TRUE(frames.prepare(machine.pool));
        inference->use(watch);
        volumes->begin()->sectors = {swap_start * sectors_a_page, bit(20)};
        volumes->begin()->content = Volume::Content::swap;
    }

    void take(CpuId, const Runs::Run& run) override {
        for (u64 page = 0; page < run.pages && std::holds_alternative<Cause>(run.kind); ++page) {
            evicted.insert(run.first.sector / sectors_a_page + page);
        }
    }
    SwapOwners::Process running_on(CpuId) override { return {process, {}}; }
    bool has_exited(SwapOwners::Process other) override { return other.id < process; }

    void transfer(Op op, u64 sector, Range memory) {
        const disk::Request request{.op = op,
                                    .sector = sector,
                                    .sectors = static_cast<u32>(memory.size / disk::sector_size),
                                    .memory = {&memory, 1}};
        if (op == Op::read) {
            inference->prepare(request);
        }
        if (sector >= swap_start * sectors_a_page) {
            swap->note(request);
        }
        EXPECT_TRUE(inference->finish(0, request));
    }
    void transfer(Op op, u64 place, u64 first_frame, u64 pages = 1) {
        transfer(op, place * sectors_a_page, {frame(first_frame).value, pages * page_size});
    }

    void write(u64 number, Write kind, u64 source = 0) {
        if (machine.watches.is_watched_by(watch, frame(number))) {
            inference->first_write(0, frame(number), {kind, 0, frame(source)});
        }
    }
    void allocate(u64 number, Write first_use = Write::by_process, u64 source = 0) {
        write(number, Write::clear);
        write(number, first_use, source);
    }

    // Since the last call.
    Pages evictions() {
        runs.flush(0);
        return std::exchange(evicted, {});
    }
    Pages evictions_once_doubts_are_old() {
        inference->age(0, 1);
        inference->age(0, 1);
        return evictions();
    }

    Machine machine;
    PageWatches::Watch watch = machine.add(*this, Access::write);
    Frames frames{machine.map, 1};
    std::unique_ptr<Volumes> volumes = std::make_unique<Volumes>();
    Runs runs{*this};
    std::unique_ptr<SwapOwners> swap = std::make_unique<SwapOwners>(*this);
    std::unique_ptr<Inference> inference =
        std::make_unique<Inference>(machine.memory, machine.watches, frames, *volumes, runs, *swap);
    u64 process = 1;
    Pages evicted;
};

TEST_F(InferenceTest, APartOfAPageThatIsWrittenHomeShowsAChangeInPlaceWhereverItLiesInARegion) {
    for (const Range part : {Range{0, 1024}, Range{0, page_size + 1024}, Range{3072, page_size},
                             Range{3072, page_size + 2048}}) {
        transfer(Op::write, 100, 0, 3);
        for (u64 number = 0; number * page_size < part.end(); ++number) {
            write(number, Write::from_process);
        }
        transfer(Op::write, 100 * sectors_a_page + part.start / disk::sector_size,
                 {frame(0).value + part.start, part.size});
        EXPECT_EQ(evictions_once_doubts_are_old(), Pages{}) << part.start << " " << part.size;
    }
}

struct MovedPageTest : InferenceTest {
    // Page 100 is in frame 0, and has been copied to frame 1.
    MovedPageTest() {
        transfer(Op::read, 100, 0, 2);
        allocate(1, Write::page_copy, 0);
        EXPECT_EQ(evictions(), Pages{101});
    }
};

TEST_F(MovedPageTest, IsEvictedFromItsNewFrameAlone) {
    allocate(0);
    EXPECT_EQ(evictions_once_doubts_are_old(), Pages{});
    allocate(1);
    EXPECT_EQ(evictions(), Pages{100});
}

TEST_F(MovedPageTest, IsNotEvictedByBeingWrittenHome) {
    transfer(Op::write, 100, 1);
    allocate(0);
    EXPECT_EQ(evictions_once_doubts_are_old(), Pages{});
}

TEST_F(MovedPageTest, WasNotMovedIfTheCopyIsWrittenElsewhereFirst) {
    transfer(Op::write, 200, 1);
    allocate(0);
    EXPECT_EQ(evictions(), Pages{100});
}

TEST_F(MovedPageTest, WasNotMovedIfTheCopyIsWrittenElsewhereLater) {
    allocate(0);
    transfer(Op::write, 200, 1);
    EXPECT_EQ(evictions(), Pages{100});
}

TEST_F(MovedPageTest, WasNotMovedIfItIsReadAgain) {
    transfer(Op::read, 100, 5);
    EXPECT_EQ(evictions(), Pages{100});
}

TEST_F(InferenceTest, AWholePageThatIsCopiedOverACachedOneAndWrittenHomeIsNoEviction) {
    transfer(Op::read, 100, 0, 2);
    write(1, Write::page_copy, 0);
    allocate(0);
    transfer(Op::write, 101, 1);
    EXPECT_EQ(evictions_once_doubts_are_old(), Pages{100});
}

// A process has read 64 runs of 64 pages from swap, each page to the frame of its own number.
struct SwapReaderTest : InferenceTest {
    SwapReaderTest() { transfer(Op::read, swap_start, 0, 4096); }

    // Returns how many of them count as evicted.
    size_t reuse(u64 first, u64 end) {
        for (u64 number = first; number < end; ++number) {
            allocate(number);
        }
        return evictions().size();
    }
};

TEST_F(SwapReaderTest, AnExitFreesAllIfNoneWasReclaimed) {
    ++process;
    EXPECT_EQ(reuse(0, 4096), 0);
}

TEST_F(SwapReaderTest, AnExitFreesAllButThoseJustBehindAndJustAheadOfReclaim) {
    EXPECT_EQ(reuse(0, 1792), 1792);
    EXPECT_EQ(reuse(1920, 2048), 128);
    ++process;
    EXPECT_EQ(reuse(1792, 1920), 128);
    EXPECT_EQ(reuse(2048, 4096), 64);
}

// As in a guest that reclaimed for its DMA zone in between.
TEST_F(SwapReaderTest, AnExitFreesWhatReclaimHadPassedOver) {
    EXPECT_EQ(reuse(0, 1024), 1024);
    EXPECT_EQ(reuse(2048, 3072), 1024);
    ++process;
    EXPECT_EQ(reuse(1024, 2048), 0);
}

TEST_F(SwapReaderTest, AnExitFreesWhatWasReadFromARunThatWasThenWritten) {
    transfer(Op::write, swap_start + 63, 5000);
    ++process;
    EXPECT_EQ(reuse(0, 63), 0);
}

TEST_F(SwapReaderTest, OneLatePageThatLooksEvictedDoesNotVouchForAllThatWasReadBeforeIt) {
    EXPECT_EQ(reuse(4095, 4096), 1);
    ++process;
    EXPECT_EQ(reuse(0, 4095), 0);
}

TEST_F(InferenceTest, AnExitFreesOnlyTheLastOfWhatWasWrittenToSwap) {
    transfer(Op::read, swap_start, 0);
    transfer(Op::write, swap_start + 1000, 1000, 1000);
    ++process;
    allocate(1000);
    allocate(1999);
    EXPECT_EQ(evictions(), Pages{swap_start + 1000});
}

struct NtfsBitmapTest : InferenceTest {
    static constexpr u64 bitmap = 5, log = 10; // Each is also the frame that holds it.

    // Clusters 0 to 127 are in use, and 64 to 71 are cached in frames of the same numbers.
    NtfsBitmapTest() {
        Volume& volume = *volumes->begin();
        volume.sectors = {0, bit(16)};
        volume.content = Volume::Content::ntfs;
        volume.geometry = {page_size, bit(13), 0, bit(15), page_size};
        volume.journal.push_back({log * sectors_a_page, sectors_a_page});
        EXPECT_TRUE(volume.groups.add(bitmap * sectors_a_page, machine.pool));
        word_at(frame(bitmap).value) = word_at(word.value) = ~u64{0};
        transfer(Op::read, bitmap, bitmap);
        transfer(Op::read, 64, 64, 8);
    }

    void change_bitmap(Write kind, u64 freed) {
        inference->first_write(0, word, {kind});
        word_at(word.value) &= ~freed;
        inference->stepped(0, frame(bitmap));
    }

    Pages evictions_by_reuse() {
        for (u64 number = 64; number < 72; ++number) {
            allocate(number);
        }
        return evictions();
    }

    Physical word{frame(bitmap).value + 8};
    Pages all{64, 65, 66, 67, 68, 69, 70, 71};
};

TEST_F(NtfsBitmapTest, ClustersThatOneStoreFreesAreNoEvictions) {
    change_bitmap(Write::store, 0b0011'1110);
    EXPECT_EQ(evictions_by_reuse(), (Pages{64, 70, 71}));
}

TEST_F(NtfsBitmapTest, AStoreOfScatteredBitsShowsThatItIsNoBitmapAnyMore) {
    change_bitmap(Write::store, 0b0010'1010);
    EXPECT_EQ(evictions_by_reuse(), all);
}

TEST_F(NtfsBitmapTest, AProcessMayFreeClustersAndTheKernelMayReadAheadIntoThem) {
    change_bitmap(Write::from_process, 0b1111'1100);
    transfer(Op::read, 200, 200);
    EXPECT_EQ(evictions_by_reuse(), (Pages{64, 65}));
}

TEST_F(NtfsBitmapTest, AFrameThatIsWrittenElsewhereIsNoBitmapAnyMore) {
    change_bitmap(Write::from_process, 0b1111'1100);
    transfer(Op::write, 100, bitmap);
    EXPECT_EQ(evictions(), Pages{bitmap});
    EXPECT_EQ(evictions_by_reuse(), all);
}

TEST_F(NtfsBitmapTest, AWriteToTheLogIsNoPromotion) {
    transfer(Op::write, log, log, 2);
    allocate(log);
    allocate(log + 1);
    EXPECT_EQ(evictions(), Pages{log + 1});
}

struct HostileBitmapsTest : InferenceTest {
    static constexpr u64 groups = 4096;

    // Each group has its bitmap in the page of its own number.
    HostileBitmapsTest() {
        volume.sectors = {0, bit(30)};
        volume.content = Volume::Content::ext;
        volume.geometry = {page_size, bit(27), 0, bit(15), page_size};
        for (u64 group = 0; group < groups; ++group) {
            EXPECT_TRUE(volume.groups.add(group * sectors_a_page, machine.pool));
        }
    }

    // With no bound, this looks at all 134 million blocks.
    void expect_a_read_to_end_soon_and_leave_no_bitmap() {
        const std::clock_t start = std::clock();
        transfer(Op::read, 5000, 0, groups);
        EXPECT_LT(std::clock() - start, 2 * CLOCKS_PER_SEC);
        for (u64 group = 0; group < groups; ++group) {
            ASSERT_EQ(volume.groups[group].cached_at, 0);
        }
    }

    Volume& volume = *volumes->begin();
};

TEST_F(HostileBitmapsTest, AllInOneFrame) {
    for (u64 group = 0; group < groups; ++group) {
        transfer(Op::write, group, 1);
    }
    expect_a_read_to_end_soon_and_leave_no_bitmap();
}

TEST_F(HostileBitmapsTest, AllUnderOneRead) {
    transfer(Op::write, 0, 0, groups);
    expect_a_read_to_end_soon_and_leave_no_bitmap();
}

struct RandomEventsTest : InferenceTest {
    static constexpr u64 count = 24;

    // Of each frame.
    using Holdings = std::vector<std::pair<State, u64>>;

    void take_random_step() {
        if (random() % 2 != 0) {
            transfer(random() % 2 != 0 ? Op::read : Op::write, swap_start - count + random() % 48,
                     random() % (count - 2), 1 + random() % 3);
        } else {
            write(random() % count, static_cast<Write>(random() % 7), random() % count);
        }
    }

    Holdings checked_holdings() {
        Holdings holdings;
        for (u64 number = 0; number < count; ++number) {
            const Frames::Index index = frames.index_of(frame(number)).value_or(0);
            const State state = frames.state(index);
            EXPECT_EQ(machine.watches.is_watched_by(watch, frame(number)), is_watched(state));
            EXPECT_TRUE(state == State::none || frames.find(frames.place(index)) == index);
            holdings.emplace_back(state, state != State::none ? frames.place(index).sector : 0);
        }
        return holdings;
    }

    std::mt19937_64 random{1}; // NOLINT: the same each time.
    History history{frames, machine.pool};
};

TEST_F(RandomEventsTest, AnyOrderKeepsOneFrameAPlaceAndAWatchWhereItIsNeeded) {
    for (unsigned round = 0; round < 20'000 && !HasFailure(); ++round) {
        take_random_step();
        checked_holdings();
    }
}

TEST_F(RandomEventsTest, ARecallGivesEachFrameWhatItHeldAndEvictsNothing) {
    transfer(Op::read, 100, count); // So that the tables stay split.
    const u64 used = machine.pool.used();
    std::vector<Holdings> moments;
    for (unsigned round = 0; round < 10'000 || !moments.empty(); ++round) {
        const u64 choice = random() % 40;
        if (choice == 0 && moments.size() < Service::most_moments && round < 10'000) {
            history.remember(moments.size());
            moments.push_back(checked_holdings());
        } else if (choice == 1 && !moments.empty()) {
            moments.pop_back();
            history.forget(moments.size());
        } else if (choice == 2 && !moments.empty()) {
            evictions();
            ASSERT_TRUE(history.knows(moments.size() - 1));
            inference->recall(history, moments.size() - 1);
            ASSERT_EQ(checked_holdings(), moments.back());
            ASSERT_EQ(evictions(), Pages{});
        } else {
            take_random_step();
        }
    }
    EXPECT_EQ(machine.pool.used(), used);
}

TEST_F(RandomEventsTest, AFullPoolLosesEveryMoment) {
    transfer(Op::read, 100, 0);
    history.remember(0);
    history.remember(1);
    while (machine.pool.take_page() != nullptr) {
    }
    transfer(Op::read, 101, 1);
    EXPECT_FALSE(history.knows(0) || history.knows(1));
}

TEST_F(RandomEventsTest, ABitmapThatWasLearnedAfterAMomentIsLostByItsRecall) {
    Volume& volume = *volumes->begin();
    volume.sectors = {0, bit(19)};
    volume.content = Volume::Content::ext;
    volume.geometry = {page_size, bit(16), 0, bit(15), page_size};
    ASSERT_TRUE(volume.groups.add(0, machine.pool) &&
                volume.groups.add(sectors_a_page, machine.pool));
    word_at(frame(0).value) = ~u64{0}; // A bitmap has its own block in use.
    transfer(Op::write, 0, 0);
    history.remember(0);
    transfer(Op::write, 1, 1);
    ASSERT_EQ(volume.groups[1].cached_at, frame(1).value);
    inference->recall(history, 0);
    EXPECT_EQ(volume.groups[0].cached_at, frame(0).value);
    EXPECT_EQ(volume.groups[1].cached_at, 0);
    EXPECT_FALSE(machine.watches.is_watched_by(watch, frame(1)));
}

} // namespace
} // namespace uw::cache
