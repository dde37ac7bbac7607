// Commits that are cut off. The loader's own code replays the journal.
#include "tests/unit/cow/disk_rig.hpp"

#undef NULL // EDK II has its own.
extern "C" {
#include "uefi-loader/Journal.h"
}

namespace uw::cow {
namespace {

Images* at_next_boot = nullptr;
unsigned replays = 0;

Images boot_after_power_cut(Rig& rig) {
    static JOURNAL_BUFFERS buffers;
    Images images;
    for (u32 device = 0; device < disk_count; ++device) {
        images[device] = rig.channels[device].disk.after_power_cut(rig.random, rig.random() % 5);
    }
    at_next_boot = &images;
    JOURNAL journal{&buffers, &at_next_boot, rig.boot.scratch, {}, 0, 0, 0};
    if (const SCRATCH_STATE state = InspectScratch(&journal); state == ScratchPending) {
        EXPECT_EQ(ReplayJournal(&journal), CommitFinished);
        ++replays;
    } else {
        EXPECT_EQ(state, ScratchEmpty);
    }
    at_next_boot = nullptr;
    return images;
}

// Some of what it overwrites is only in the disks' caches. Returns the disks as they were.
Images open_interval(Rig& rig, u64 blocks) {
    const auto write_all_over = [&] {
        for (u64 block = 0; block < blocks; ++block) {
            rig.run(0, Op::write, {block * block_sectors + block % 3, 1 + block % 6});
        }
        rig.run(0, Op::write, {sizes[0] - 2, 2});
        rig.run(0, Op::write, {exempt.start - 2, 4});
        rig.run(1, Op::write, {scratch.start - 9, 9});
        rig.run(1, Op::write, {scratch.end(), 9});
    };
    write_all_over();
    EXPECT_TRUE(rig.checkpoint());
    Images old = rig.belief.images;
    write_all_over();
    return old;
}

// Until the disks are first flushed, a cut loses what it would have lost with no checkpoint. But
// nothing of the interval shows.
void expect_whole_after_power_cut(Rig& rig, const Images& old) {
    const Images found = boot_after_power_cut(rig);
    if (rig.agree(found, rig.belief.images)) {
        return;
    }
    for (u32 device = 0; device < disk_count; ++device) {
        const Sectors& durable = rig.channels[device].disk.durable;
        for (u64 number = 0; number < sizes[device]; ++number) {
            const Sector sector = found[device][number];
            if (sector != old[device][number] && rig.is_covered(device, number)) {
                ASSERT_TRUE(sector == durable[number] &&
                            sector != rig.belief.images[device][number])
                    << device << " " << number << " after request " << rig.served;
            }
        }
    }
}

TEST(CommitterTest, APowerCutAfterAnyRequestLeavesTheDisksWhollyOldOrWhollyNew) {
    // With the others, one block of records is just full and then one more is begun.
    for (const u64 blocks : {10, 127, 140}) {
        Rig rig(true, blocks);
        replays = 0;
        const Images old = open_interval(rig, blocks);
        rig.after_each_own = [&] {
            const bool is_sampled = rig.channels[0].waiting.empty() || rig.served % 4 == 0;
            for (unsigned cuts = blocks == 10                        ? 4
                                 : is_sampled && rig.served % 3 == 0 ? 1
                                                                     : 0;
                 cuts != 0; --cuts) {
                expect_whole_after_power_cut(rig, old);
            }
        };
        ASSERT_EQ(rig.commit(), Progress::done);
        EXPECT_TRUE(rig.agree(rig.durable(), rig.belief.images));
        EXPECT_GT(std::exchange(replays, 0), 10);
        boot_after_power_cut(rig);
        EXPECT_EQ(replays, 0);
    }
}

TEST(CommitterTest, ACommitThatFailsAnywhereCanBeRepeatedAndLosePowerMeanwhile) {
    std::set<Progress> seen;
    for (unsigned request = 1; !seen.contains(Progress::done); ++request) {
        SCOPED_TRACE(request);
        Rig rig(true, request);
        const Images old = open_interval(rig, 2);
        rig.failing = rig.served + request;
        const Progress progress = rig.commit();
        seen.insert(progress);
        if (progress == Progress::failed) {
            EXPECT_TRUE(rig.agree({rig.channels[0].disk.cached, rig.channels[1].disk.cached}, old));
        }
        rig.after_each_own = [&] { expect_whole_after_power_cut(rig, old); };
        ASSERT_TRUE(progress == Progress::done || rig.commit() == Progress::done);
        ASSERT_TRUE(rig.agree(rig.durable(), rig.belief.images));
    }
    EXPECT_EQ(seen.size(), 3);
}

TEST(CommitterTest, AWriteThatHasBegunLeavesTheJournalAloneWhileItsCommitIsHalfDone) {
    Rig rig(true);
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {0, 8}));
    rig.start(0, Op::write, {0, 8}, false);
    rig.redirector->set_gate(Gate::shut);
    rig.after_each_own = [&] { rig.failing = rig.overlay->is_frozen() ? rig.served + 1 : 0; };
    ASSERT_EQ(rig.commit(), Progress::half_done);
    rig.after_each_own = [] {};
    rig.failing = 0;
    const Sectors journal = rig.channels[1].disk.cached;
    rig.drain();
    EXPECT_TRUE(rig.channels[1].disk.cached == journal);
    ASSERT_EQ(rig.commit(), Progress::done);
    rig.drain();
    EXPECT_TRUE(rig.jobs[0].has_succeeded && rig.run(0, Op::read, {0, 8}));
}

TEST(CommitterTest, NothingThatAPoolPageHeldBeforeReachesTheScratchPartition) {
    Rig rig(true);
    rig.share.leave(0);
    std::ranges::for_each(rig.share.hoard, [](void* page) { std::memset(page, 7, page_size); });
    rig.share.give_back();
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {3, 1}));
    ASSERT_EQ(rig.commit(), Progress::done);
    EXPECT_EQ(std::ranges::count(rig.channels[1].disk.cached,
                                 sectors_in(std::vector<u8>(sector_size, 7))[0]),
              0);
}

// The scratch partition is named by the place of the pointer, and a disk by its image.
std::pair<Sectors&, u64> locate(DEVICE device, u64 first) {
    if (device == &at_next_boot) {
        return {(*at_next_boot)[1], scratch.start + first};
    }
    return {*static_cast<Sectors*>(device), first};
}

} // namespace
} // namespace uw::cow

DEVICE FindDisk(const UwJournalDisk* Wanted) {
    uw::model::Sectors& image = uw::cow::at_next_boot->at(Wanted->place.port);
    return image.size() == Wanted->sectors ? &image : nullptr;
}

BOOLEAN ReadSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    const auto [image, first] = uw::cow::locate(Device, First);
    uw::model::copy_sectors(image, first, {static_cast<UINT8*>(Data), Count * UW_SECTOR_SIZE});
    return TRUE;
}

BOOLEAN WriteSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    auto [image, next] = uw::cow::locate(Device, First);
    for (const auto* sector :
         uw::model::sectors_in({static_cast<UINT8*>(Data), Count * UW_SECTOR_SIZE})) {
        image.at(next++) = sector;
    }
    return TRUE;
}

BOOLEAN FlushDevice(DEVICE) {
    return TRUE;
}
