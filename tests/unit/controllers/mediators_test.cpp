// What both mediators owe the guest, the clients and checkpoints, and then what is particular to
// each.
#include "tests/unit/controllers/ahci_rig.hpp"
#include "tests/unit/controllers/deeds.hpp"
#include "tests/unit/controllers/nvme_rig.hpp"

namespace uw::model {
namespace {

using disk::Op, disk::Verdict;
using Ask = Rig::Ask;
using Kind = disk::OwnRequest::Kind;
using Story = std::vector<Rig::Ended>;

bool is_zero(const Rig& rig, Range sectors) {
    return std::ranges::all_of(
        std::span{rig.medium}.subspan(sectors.start * 512, sectors.size * 512),
        [](u8 byte) { return byte == 0; });
}

struct MediatorTest : testing::TestWithParam<Bus> {
    Rig& boot(u64 haste = 1, u64 block_size = 512) {
        made.reset();
        if (GetParam() == Bus::ahci) {
            made = std::make_unique<AhciRig>(haste, block_size);
        } else {
            made = std::make_unique<NvmeRig>(haste, block_size);
        }
        made->link.reporter.open(eventlog::Boot{});
        made->start();
        return *made;
    }

    std::unique_ptr<Rig> made;
};

INSTANTIATE_TEST_SUITE_P(, MediatorTest, testing::Values(Bus::ahci, Bus::nvme),
                         [](auto each) { return each.param == Bus::ahci ? "Ahci" : "Nvme"; });

TEST_P(MediatorTest, DataOfEveryShapeGoesStraightToItsPlace) {
    for (const u64 block_size : {512, 4096}) {
        Rig& rig = boot(1, block_size);
        Regions skewed = pages(5);
        skewed.front() = {buffers + 4000, 96};
        skewed.back().size = 4000;
        for (const Regions& regions : {pages(1), pages(2), pages(3), pages(256), skewed}) {
            const u32 sectors = regions.size() == 5 ? 32 : 8 * regions.size();
            EXPECT_EQ(rig.outcome_of(rig.issue(Ask::read, 80, regions)), true);
            EXPECT_TRUE(is_on_medium(rig, 80, regions));
            EXPECT_EQ(rig.outcome_of(rig.issue(Ask::write, 8000, regions)), true);
            EXPECT_TRUE(is_on_medium(rig, 8000, regions));
            EXPECT_EQ(std::exchange(rig.story, {}),
                      (Story{{Op::read, 80, sectors, true}, {Op::write, 8000, sectors, true}}));
        }
        EXPECT_TRUE(rig.watched.empty());
        EXPECT_EQ(Rig::alarm, never);
    }
}

TEST_P(MediatorTest, MoreCommandsThanThereAreTransfersAllEndOnce) {
    Rig& rig = boot();
    for (int round = 0; round < 5; ++round) {
        for (u64 index = 0; index < 200; ++index) {
            rig.issue(index % 50 == 49 ? Ask::flush : Ask::read, 8 * index,
                      index % 50 == 49 ? Regions{} : pages(1, index));
            if (rig.random() % 4 == 0) {
                rig.random() % 4 == 0 ? rig.take_interrupts() : rig.step_device();
            }
        }
        rig.run();
        EXPECT_EQ(std::ranges::count(std::exchange(rig.outcomes, {}), true,
                                     &std::pair<const int, bool>::second),
                  200);
        EXPECT_EQ(std::exchange(rig.story, {}).size(), 200U);
        EXPECT_TRUE(is_on_medium(rig, 0, pages(49)));
    }
}

TEST_P(MediatorTest, EachVerdictReachesTheGuestByAnInterrupt) {
    Rig& rig = boot();
    const Bytes before = rig.medium;
    for (const Ask ask : {Ask::write, Ask::flush, Ask::unknown}) {
        for (const Verdict verdict : {Verdict::fail, Verdict::complete}) {
            rig.verdict = Verdict::hold;
            const int key = rig.issue(ask, 8, ask == Ask::write ? pages(2) : Regions{});
            EXPECT_EQ(rig.outcome_of(key), std::nullopt);
            rig.release_all(verdict);
            EXPECT_EQ(rig.outcome_of(key), verdict == Verdict::complete);
            EXPECT_EQ(rig.story.back().succeeded, verdict == Verdict::complete);
        }
    }
    EXPECT_EQ(rig.story.front().op, Op::write);
    EXPECT_EQ(rig.story.back().op, Op::other);
    EXPECT_TRUE(rig.medium == before);
}

TEST_P(MediatorTest, OneRefusalAmongQueuedCommandsFailsJustThatOne) {
    Rig& rig = boot();
    ASSERT_TRUE(can_read(rig));
    const int first = rig.issue(Ask::read, 0, pages(1));
    rig.verdict = Verdict::fail;
    const int second = rig.issue(Ask::read, 8, pages(1, 1));
    rig.verdict = Verdict::pass;
    const int third = rig.issue(Ask::read, 16, pages(1, 2));
    rig.run();
    EXPECT_EQ(rig.outcomes, (std::map<int, bool>{{first, true}, {second, false}, {third, true}}));
}

TEST_P(MediatorTest, TheDrivesOwnErrorIsReportedAndTheNextCommandWorks) {
    Rig& rig = boot();
    rig.displacement = disk_size;
    EXPECT_EQ(rig.outcome_of(rig.issue(Ask::read, 0, pages(1))), false);
    EXPECT_EQ(rig.story, (Story{{Op::read, disk_size, 8, false}}));
    rig.displacement = 0;
    EXPECT_TRUE(can_read(rig));
}

TEST_P(MediatorTest, WhatTheGuestChangesAfterIssuingACommandIsIgnored) {
    Rig& rig = boot();
    ASSERT_TRUE(can_read(rig));
    rig.verdict = Verdict::hold;
    const int key = rig.issue(Ask::read, 800, pages(9));
    for (u64 at = ram.start + mib; at < ram.start + 2 * mib; at += 8) {
        word_at(at) = reserved.start;
    }
    rig.release_all(Verdict::pass);
    EXPECT_EQ(rig.outcome_of(key), true);
    EXPECT_TRUE(is_on_medium(rig, 800, pages(9)));
}

TEST_P(MediatorTest, MemoryThatIsNotTheGuestsFailsTheCommandWithAnAlert) {
    Rig& rig = boot();
    size_t tried = 0;
    for (const u64 address : {reserved.start, rig.area.range().start, ram.end()}) {
        for (const size_t index : {0, 2}) {
            Regions regions = pages(3);
            regions[index].start = address;
            EXPECT_EQ(rig.outcome_of(rig.issue(index == 0 ? Ask::read : Ask::write, 0, regions)),
                      false);
            EXPECT_EQ(rig.alerts(), ++tried);
        }
    }
    EXPECT_EQ(rig.story, Story{});
    EXPECT_TRUE(can_read(rig));
}

TEST_P(MediatorTest, ADiscardIsAWriteForEachRunOfSectors) {
    Rig& rig = boot();
    const Regions ranges{{80, 8}, {88, 16}, {4000, 304}};
    const Story story{{Op::write, 80, 24, true}, {Op::write, 4000, 304, true}};
    rig.verdict = Verdict::in_pieces;
    EXPECT_EQ(rig.outcome_of(rig.issue(Ask::discard, 0, ranges)), true);
    EXPECT_EQ(rig.pieces, (decltype(rig.pieces){{80, 24}, {4000, 128}, {4128, 128}, {4256, 48}}));
    EXPECT_EQ(std::exchange(rig.story, {}), story);

    rig.verdict = Verdict::fail;
    EXPECT_EQ(rig.outcome_of(rig.issue(Ask::discard, 0, ranges)), false);
    EXPECT_FALSE(is_zero(rig, {80, 1}) || is_zero(rig, {4000, 1}));

    rig.verdict = Verdict::pass;
    rig.story.clear();
    EXPECT_EQ(rig.outcome_of(rig.issue(Ask::discard, 0, ranges)), true);
    EXPECT_EQ(rig.story, story);
    EXPECT_TRUE(is_zero(rig, {80, 24}) && is_zero(rig, {4000, 304}));
    EXPECT_FALSE(is_zero(rig, {79, 1}) || is_zero(rig, {104, 1}) || is_zero(rig, {4304, 1}));
}

TEST_P(MediatorTest, OwnRequestsWorkUnseenWhateverTheGuestHasDoneToTheController) {
    for (const u64 block_size : {512, 4096}) {
        Rig& rig = boot(1, block_size);
        Bytes data(u64{128} * 512);
        const Regions own{{address_of(data.data()), data.size()}};
        for (const bool is_reset : {false, true}) {
            if (is_reset) {
                rig.reset();
            }
            EXPECT_EQ(rig.do_own(Kind::read, 13, data), true);
            EXPECT_TRUE(is_on_medium(rig, 13, own));
            EXPECT_EQ(rig.do_own(Kind::write, 1000, data), true);
            EXPECT_TRUE(is_on_medium(rig, 1000, own));
            EXPECT_EQ(rig.do_own(Kind::write, 2001, data), block_size == 512);
            EXPECT_EQ(rig.do_own(Kind::read, disk_size / 512 - 8, data), false);
            EXPECT_EQ(rig.do_own(Kind::flush, 0, {}), true);
            EXPECT_EQ(rig.do_own(Kind::measure, 0, std::span{data}.first(512)), true);
            EXPECT_EQ(rig.own.sector, disk_size / 512);
        }
        EXPECT_EQ(rig.interrupts_raised, 0U);
    }
}

TEST_P(MediatorTest, AnOwnRequestOutlastsTheGuestsCommandsAndItsReset) {
    Rig& rig = boot();
    Bytes data(page_size);
    const int key = rig.issue(Ask::read, 0, pages(4));
    EXPECT_EQ(rig.do_own(Kind::read, 64, data), true);
    EXPECT_EQ(rig.outcome_of(key), true);

    rig.is_hung = true;
    rig.own = {Kind::read, 0, 72, data, &rig};
    rig.own_outcome.reset();
    rig.disks.submit(rig.own);
    rig.run(10);
    EXPECT_EQ(rig.own_outcome, std::nullopt);
    rig.reset();
    rig.run();
    EXPECT_EQ(rig.own_outcome, true);
    EXPECT_TRUE(is_on_medium(rig, 72, {{address_of(data.data()), data.size()}}));
}

TEST_P(MediatorTest, AResetEndsWhatIsHeldAndWhatIsInFlight) {
    Rig& rig = boot();
    ASSERT_TRUE(can_read(rig) && can_read(rig));
    rig.story.clear();
    rig.is_hung = true;
    rig.issue(Ask::read, 0, pages(1));
    rig.verdict = Verdict::hold;
    rig.issue(Ask::read, 8, pages(1));
    rig.run();
    EXPECT_FALSE(rig.mediator().is_quiet());
    rig.reset();
    EXPECT_EQ(rig.story, (Story{{Op::read, 0, 8, false}, {Op::read, 8, 8, false}}));
    EXPECT_TRUE(rig.mediator().is_quiet());
    EXPECT_TRUE(rig.watched.empty());
    rig.verdict = Verdict::pass;
    rig.start();
    EXPECT_TRUE(can_read(rig));
}

TEST_P(MediatorTest, ARollbackResetsAHungDeviceWhicheverReadingOfTheClockEndsItsTime) {
    for (u64 haste = 400; haste < 408; ++haste) {
        Rig& rig = boot(haste);
        EXPECT_TRUE(can_read(rig) && can_read(rig)); // Once through each queue.
        rig.checkpoint();
        rig.is_hung = true;
        rig.issue(Ask::read, 8, pages(1));
        rig.roll_back();
        EXPECT_FALSE(rig.is_hung) << haste;
    }
}

TEST_P(MediatorTest, ARollbackRaisesWhatWasPendingAndSubmitsWhatWasHeld) {
    enum class Then : u8 { nothing, load, reset, restart, hang };
    for (const Then then : {Then::nothing, Then::load, Then::reset, Then::restart, Then::hang}) {
        Rig& rig = boot(then == Then::hang ? 20 : 1);
        rig.is_paused = true;
        const int done = rig.issue(Ask::read, 0, pages(1));
        rig.run();
        rig.verdict = Verdict::hold;
        const int held = rig.issue(Ask::read, 80, pages(3, 1));
        rig.checkpoint();

        for (int round = 0; round < 2; ++round) {
            rig.is_paused = false;
            rig.release_all(rig.verdict = Verdict::pass);
            rig.run();
            if (then == Then::reset || then == Then::restart) {
                rig.reset();
            }
            if (then == Then::restart) {
                rig.start();
                EXPECT_TRUE(can_read(rig) && can_read(rig));
            }
            rig.is_hung = then == Then::hang;
            for (int index = 0; index < 9 && (then == Then::load || then == Then::hang); ++index) {
                rig.issue(Ask::read, 8, pages(1, 9));
            }
            rig.verdict = Verdict::hold;
            rig.roll_back();
            std::ranges::fill(bytes_at(pages(1, 2)[0]), 0);
            EXPECT_EQ(rig.outcome_of(done), true) << int(then);
            EXPECT_EQ(rig.held.size(), 1U);
            rig.release_all(Verdict::pass);
            EXPECT_EQ(rig.outcome_of(held), true) << int(then);
            EXPECT_TRUE(rig.outcomes.empty() && is_on_medium(rig, 80, pages(3, 1)));
        }
    }
}

TEST_P(MediatorTest, CommandsWaitWhileTheControllerIsOffTheBus) {
    Rig& rig = boot();
    ASSERT_TRUE(can_read(rig));
    rig.verdict = Verdict::hold;
    const int key = rig.issue(Ask::write, 0, pages(1));
    rig.is_on_bus = false;
    rig.controller().reconfigured();
    rig.release_all(Verdict::pass);
    rig.run(10);
    EXPECT_FALSE(rig.mediator().is_available());
    rig.is_on_bus = true;
    rig.controller().reconfigured();
    EXPECT_EQ(rig.outcome_of(key), true);
}

// The models check each of their accesses to memory.
TEST_P(MediatorTest, NoMischiefLeadsDmaAstrayOrKeepsARollbackFromWorking) {
    Rig& rig = boot(20);
    rig.checkpoint();
    for (int round = 0; round < 60; ++round) {
        for (int step = 0; step < 150; ++step) {
            make_mischief(rig, GetParam(), [&](u64 limit) { return rig.random() % limit; });
        }
        rig.roll_back();
        rig.verdict = Verdict::pass;
        ASSERT_TRUE(can_read(rig)) << round;
    }
}

struct NvmeTest : testing::Test, NvmeRig {
    NvmeTest() { start(); }
};

TEST_F(NvmeTest, ALoneCommandCostsOneReadOfItsCompletionQueue) {
    exits = 0;
    for (int count = 0; count < 700; ++count) {
        ASSERT_EQ(outcome_of(issue(Ask::read, 0, pages(16))), true);
    }
    EXPECT_LE(exits, 700U + 4); // While the real queues are made.
}

TEST_F(NvmeTest, NoCompletionIsLostIfItsPageCannotBeWatched) {
    can_watch = false;
    for (int count = 0; count < 10; ++count) {
        ASSERT_EQ(outcome_of(issue(Ask::read, 0, pages(1))), true);
    }
}

TEST_F(NvmeTest, AListMayLeadToAnother) {
    const u64 first = lists + page_size - 16, second = lists + 8 * page_size;
    const Regions regions = pages(5);
    word_at(first) = regions[1].start;
    word_at(first + 8) = second;
    for (const u64 index : {0, 1, 2}) {
        word_at(second + 8 * index) = regions[2 + index].start;
    }
    const NvmeCommand command{2, 1, 0, 0, 0, 0, buffers, 0, first, 0, 24, 0, 39};
    EXPECT_EQ(status_of(send(1, command)), 0);
    EXPECT_TRUE(is_on_medium(*this, 24, regions));
    for (const u64 next : {first + 8, reserved.start}) {
        word_at(first + 8) = next;
        EXPECT_EQ(status_of(send(1, command)), 0x04);
    }
}

TEST_F(NvmeTest, WritingZerosIsAWrite) {
    EXPECT_EQ(status_of(send(1, {8, 3, 0, 0, 0, 0, 0, 0, 0, 0, 24, 0, 299})), 0);
    EXPECT_EQ(story, (Story{{Op::write, 24, 300, true}}));
    EXPECT_TRUE(is_zero(*this, {24, 300}));
}

TEST_F(NvmeTest, TheIdentityOffersNothingThatWouldBeRefused) {
    ASSERT_EQ(admin(0x06, buffers, 1), 0);
    const auto page = bytes_at({buffers, page_size});
    EXPECT_EQ(page[77], 8);
    EXPECT_EQ(page[256] | page[257] << 8, 0x17);
    EXPECT_EQ(word_at(buffers + 272), 0U);
    EXPECT_EQ(page[520] | page[521] << 8, 0xde);
    EXPECT_EQ(page[522] | page[536] | page[538], 0);
    EXPECT_EQ(page[76] & page[78] & page[258], 0xff);
    EXPECT_EQ(nvme.read(0x04), 0x21U);
    ASSERT_EQ(admin(0x09, 0, 7, 0x00ff'00ff), 0);
    EXPECT_EQ(result, 0x0003'0003U); // The device has five.
}

TEST_F(NvmeTest, WhatCouldMakeTheDeviceUseMemoryAtWillNeverReachesIt) {
    model.admin_opcodes.clear();
    EXPECT_EQ(admin(0x7c, buffers, 0), 0x01);       // Doorbells in memory
    EXPECT_EQ(admin(0xc2, buffers, 0), 0x01);       // A vendor's own
    EXPECT_EQ(admin(0x0d, buffers, 0), 0x01);       // A new namespace
    EXPECT_EQ(admin(0x09, buffers, 0x0d, 1), 0x02); // The host's memory
    EXPECT_EQ(admin(0x80, 0, 1), 0x10a);            // Another size of block
    EXPECT_EQ(admin(0x02, buffers, 0, 4), 0x02);    // A log of over a megabyte
    EXPECT_EQ(admin(0x05, reserved.start, 0x1'0003, 1), 0x02);
    EXPECT_EQ(status_of(send(1, {0x4002, 1, 0, 0, 0, 0, buffers})), 0x02); // Scatter and gather
    EXPECT_EQ(status_of(send(1, {0x02, 2, 0, 0, 0, 0, buffers})), 0x0b);
    EXPECT_EQ(model.admin_opcodes, (std::set<u32>{0x01, 0x05, 0x0a}));
}

TEST_F(NvmeTest, AFormatIsARequestForEveryNamespace) {
    verdict = Verdict::hold;
    const int key = send(0, {0x80, 1});
    for (const u32 device : {0, 1}) {
        run();
        ASSERT_EQ(held.size(), 1U);
        EXPECT_EQ(held[0]->device, device);
        release_all(device == 0 ? Verdict::pass : Verdict::fail);
    }
    EXPECT_EQ(status_of(key), 0x06);
    EXPECT_FALSE(model.admin_opcodes.contains(0x80));
}

TEST_F(NvmeTest, ALogWaitsUntilACheckpointHasRoomForItsPages) {
    has_room = false;
    const int key = send(0, {0x02, 0, 0, 0, 0, 0, buffers, 0, 0, 0, 0x7f'0002});
    run(5);
    EXPECT_EQ(word_at(buffers), 0U);
    has_room = true;
    EXPECT_EQ(status_of(key), 0);
    EXPECT_EQ(word_at(buffers + 504), 0x4c4c'4c4c'4c4c'4c4cU);
}

TEST_F(NvmeTest, AQueueIsDeletedAfterItsCommandsAndAnAwaitedEventIsQuiet) {
    send(0, {0x0c});
    verdict = Verdict::hold;
    const int read = send(1, {2, 1, 0, 0, 0, 0, buffers});
    const int deletion = send(0, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});
    run(5);
    EXPECT_TRUE(outcomes.empty() && nvme.is_quiet());
    release_all(Verdict::pass);
    EXPECT_EQ(status_of(read), 0);
    EXPECT_EQ(status_of(deletion), 0);
    EXPECT_EQ(admin(0x04, 0, 2), 0x10c);
    EXPECT_EQ(admin(0x04, 0, 1), 0);
}

TEST_F(NvmeTest, TheDeviceIsShutDownAgainAfterAnOwnRequest) {
    nvme.write(0x14, 0x46'4001);
    await_status(9);
    EXPECT_EQ(model.status, 9U);
    Bytes data(512, 7);
    EXPECT_EQ(do_own(Kind::write, 5, data), true);
    run();
    EXPECT_EQ(model.status, 9U);
}

TEST_F(NvmeTest, AResetOfTheFunctionIsAResetOfTheController) {
    model.write(0x14, 0);
    nvme.reconfigured();
    EXPECT_EQ(nvme.read(0x14), 0U);
    await_status(0);
    start();
    EXPECT_EQ(outcome_of(issue(Ask::read, 0, pages(1))), true);
}

TEST(NvmeSurvey, ANamespaceWithMetadataLeavesItsControllerToTheGuest) {
    const NvmeRig rig(1, 512, 8);
    EXPECT_FALSE(rig.is_mediated);
    EXPECT_EQ(rig.disks.device_count(), 0U);
    EXPECT_EQ(rig.model.status, 0U);
}

struct AhciTest : testing::Test, AhciRig {};

TEST_F(AhciTest, TheFirmwareGoesOnWithItsListAndMayLookOnlyAtMemory) {
    for (const Verdict given : {Verdict::pass, Verdict::complete}) {
        verdict = given;
        std::ranges::fill(bytes_at({frames, 256}), 0);
        load(0, {0, {0x27, 0x80, 0x20, 0, 9, 0, 0, 0x40, 0, 0, 0, 0, 8}, pages(1)});
        run();
        EXPECT_EQ(word_at(list) >> 32, page_size);
        EXPECT_EQ(*pointer_to<u8>(frames + 0x40), 0x34);
        EXPECT_EQ(*pointer_to<u8>(frames + 0x42), 0x50);
    }
    EXPECT_TRUE(is_on_medium(*this, 9, pages(1)));
    EXPECT_EQ(ahci.read(Model::list), list);
    EXPECT_EQ(model.resets, 0U);
}

TEST_F(AhciTest, TooFewRegionsFailTheCommandAndTooManyAreCutOff) {
    start();
    const std::array<u8, 20> frame{0x27, 0x80, 0xc8, 0, 0, 0, 0, 0x40, 0, 0, 0, 0, 9};
    EXPECT_EQ(outcome_of(send(frame, pages(1))), false);
    EXPECT_EQ(outcome_of(send(frame, pages(3))), true);
    EXPECT_EQ(std::distance(admitted.lower_bound(buffers), admitted.end()), 2);
}

TEST_F(AhciTest, AQueuedTrimIsAWriteToo) {
    start();
    word_at(buffers) = u64{8} << 48 | 800;
    EXPECT_EQ(outcome_of(send({0x27, 0x80, 0x64, 1, 0, 0, 0, 0x40, 0, 0, 0, 0, 0, 0, 0, 0, 1},
                              {{buffers, 512}})),
              true);
    EXPECT_EQ(story, (Story{{Op::write, 800, 8, true}}));
    EXPECT_TRUE(is_zero(*this, {800, 8}));
}

TEST_F(AhciTest, AnOwnRequestLeavesAPendingInterruptAndAnErrorAsTheyWere) {
    start();
    is_paused = true;
    const int key = send({0x27, 0x80, 0x00}, {});
    run();
    const u32 causes = ahci.read(Model::status);
    Bytes data(512);
    EXPECT_EQ(do_own(Kind::read, 0, data), true);
    EXPECT_EQ(ahci.read(Model::status), causes);
    EXPECT_TRUE(model.is_line_up);
    is_paused = false;
    EXPECT_EQ(outcome_of(key), false);
}

TEST_F(AhciTest, TheDriveIsNotPutToSleepAndNoMultiplierIsOffered) {
    start();
    EXPECT_EQ(outcome_of(send({0x27, 0x80, 0xe6}, {})), true);
    EXPECT_EQ(model.codes, std::set<u8>{0xe0});
    EXPECT_EQ(ahci.read(0x00), 0xc004'1f00);
}

} // namespace
} // namespace uw::model
