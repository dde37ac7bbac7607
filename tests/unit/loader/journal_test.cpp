#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <random>

#undef NULL // EDK II has its own.
extern "C" {
#include "uefi-loader/Journal.h"
}

namespace {

using Sector = std::array<UINT8, UW_SECTOR_SIZE>;
using Sectors = std::vector<Sector>;

struct Disk {
    UwDisk place{};
    Sectors cached;
    Sectors durable;
};

class Journal : public testing::Test {
public:
    static constexpr UINT64 first_slot = 3;
    static inline Journal* current;

    Journal() {
        current = this;
        for (Disk& disk : disks) {
            disk.place = {0x900, static_cast<UwU32>(&disk - disks.data())};
            disk.cached.resize(200 * UW_BLOCK_SECTORS + 3);
            std::ranges::generate(disk.cached, [&] { return noise(); });
            header.disks[size_t{5} * disk.place.port] = {disk.place, disk.cached.size()};
            wanted.push_back(disk.durable = disk.cached);
        }
        scratch.cached.resize(UW_LEAST_SCRATCH_SECTORS);

        // A row that crosses into the second block of records, and has gaps.
        for (UwU32 block = 0; block < 140; ++block) {
            add(0, 10 + block, block, block % 50 == 7 ? 0x5a : 0xff);
        }
        add(1, 150, 140, 0x01);
        add(1, 0, 252, 0x80);
        add(1, 1, 200, 0xff);
        add(1, 200, 201, 0x07);
    }

    Sector noise() {
        Sector sector;
        std::ranges::generate(sector, [&] { return random(); });
        return sector;
    }

    void add(unsigned disk, UwU64 block, UwU32 slot, UwU8 sectors) {
        UwJournalRecord record{block, slot, static_cast<UwU8>(disk * 5), sectors, 0, {}};
        for (unsigned at = 0; at < UW_BLOCK_SECTORS; ++at) {
            const Sector& fresh = scratch.cached.at((first_slot + slot) * UW_BLOCK_SECTORS + at) =
                noise();
            if ((sectors >> at & 1) != 0) {
                Sector& sector = wanted[disk].at(block * UW_BLOCK_SECTORS + at);
                record.before[at] = static_cast<UwU16>(uw_sector_checksum(sector.data()));
                sector = fresh;
            }
        }
        records.push_back(record);
        header.records = records.size();
    }

    void seal() {
        header.checksum = 0;
        header.checksum = uw_sector_checksum(&header);
        std::memcpy(scratch.cached.data(), &header, sizeof header);
        std::memcpy(&scratch.cached[UW_BLOCK_SECTORS], records.data(),
                    records.size() * sizeof(UwJournalRecord));
    }

    COMMIT_OUTCOME replay() {
        EXPECT_EQ(InspectScratch(&journal), ScratchPending);
        return ReplayJournal(&journal);
    }

    void expect_refusal(COMMIT_OUTCOME outcome) {
        seal();
        EXPECT_EQ(replay(), outcome);
        EXPECT_EQ(writes, 0);
    }

    bool is_all_new() const {
        return disks[0].durable == wanted[0] && disks[1].durable == wanted[1];
    }

    bool has_power() { return steps_left-- > 0; }

    std::mt19937 random{5};
    std::array<Disk, 2> disks;
    Disk scratch;
    std::vector<Sectors> wanted;
    UwJournalHeader header{UW_JOURNAL_MAGIC, UW_JOURNAL_VERSION, 0, 0, first_slot, {}, {}};
    std::vector<UwJournalRecord> records;
    std::unique_ptr<JOURNAL_BUFFERS> buffers = std::make_unique<JOURNAL_BUFFERS>();
    JOURNAL journal{
        buffers.get(), &scratch, {{0x900, 3}, 2048, UW_LEAST_SCRATCH_SECTORS}, {}, 0, 0, 0};
    int steps_left = INT_MAX;
    int writes = 0;
};

TEST_F(Journal, OnlyTheNamedSectorsChangeAndTheHeaderEndsEmpty) {
    seal();
    EXPECT_EQ(replay(), CommitFinished);
    EXPECT_TRUE(is_all_new());
    EXPECT_EQ(journal.Sectors, 137 * 8 + 3 * 4 + 1 + 1 + 8 + 3);
    EXPECT_LT(writes, 20);
    scratch.cached = scratch.durable;
    EXPECT_EQ(InspectScratch(&journal), ScratchEmpty);
}

TEST_F(Journal, APowerCutAtAnyStepLeavesAllOldOrACommitThatCanBeFinished) {
    scratch.durable = scratch.cached;
    seal();
    const auto before = std::pair(disks, scratch);
    for (int steps = 0, outcome = CommitDeviceError; outcome != CommitFinished; ++steps) {
        for (const int keeps : {0, 1, 2}) { // Which caches get written out nonetheless.
            std::tie(disks, scratch) = before;
            steps_left = steps;
            outcome = replay();
            steps_left = INT_MAX;
            for (Disk* disk : {&disks[0], &disks[1], &scratch}) {
                const bool is_kept = keeps == (disk == &scratch ? 1 : 2);
                disk->cached = disk->durable = is_kept ? disk->cached : disk->durable;
            }
            const SCRATCH_STATE state = InspectScratch(&journal);
            if (state == ScratchPending) {
                ASSERT_EQ(ReplayJournal(&journal), CommitFinished) << steps;
            }
            ASSERT_TRUE(state == ScratchBlank || state == ScratchForeign
                            ? disks[0].durable == before.first[0].durable
                            : is_all_new())
                << steps;
        }
    }
}

TEST_F(Journal, ASectorThatIsNeitherOldNorNewStopsEveryWrite) {
    disks[1].cached.back() = noise();
    expect_refusal(CommitMeetsChange);
    EXPECT_EQ(journal.FaultyDisk, 5);
    EXPECT_EQ(journal.FaultySector, 1602);
}

TEST_F(Journal, ASectorThatIsNotNamedMayHoldAnything) {
    disks[1].cached[6] = wanted[1][6] = noise();
    seal();
    EXPECT_EQ(replay(), CommitFinished);
    EXPECT_TRUE(is_all_new());
}

TEST_F(Journal, EachDiskMustHaveItsPlaceAndSize) {
    disks[1].cached.emplace_back();
    expect_refusal(CommitLacksDisk);
    EXPECT_EQ(journal.FaultyDisk, 5);
}

TEST_F(Journal, ARecordOutOfBoundsStopsEveryWrite) {
    const UwJournalRecord good = records.back();
    for (void (*damage)(UwJournalRecord&) : std::initializer_list<void (*)(UwJournalRecord&)>{
             [](UwJournalRecord& record) { record.sectors = 0x0f; },
             [](UwJournalRecord& record) { record.block = 201; },
             [](UwJournalRecord& record) { record.block += UwU64{1} << 61; },
             [](UwJournalRecord& record) { record.slot = 253; },
             [](UwJournalRecord& record) { record.slot = UINT32_MAX; },
             [](UwJournalRecord& record) { record.disk = 1; },
             [](UwJournalRecord& record) { record.disk = UW_JOURNAL_DISKS; }}) {
        damage(records.back() = good);
        expect_refusal(CommitDamaged);
    }
}

TEST_F(Journal, RecordsAndSlotsMustLieApartWithinThePartition) {
    for (const UwU64 slot : {UwU64{0}, UwU64{2}, UwU64{257}, UINT64_MAX}) {
        header.first_slot = slot;
        expect_refusal(CommitDamaged);
    }
    header.first_slot = first_slot;
    header.records = UINT64_MAX;
    expect_refusal(CommitDamaged);
}

TEST_F(Journal, ACommitMayShareItsDiskButNotWriteOverItself) {
    journal.Place.disk = disks[1].place;
    journal.Place.start = 1602;
    expect_refusal(CommitDamaged);
    journal.Place.start = 1603;
    EXPECT_EQ(replay(), CommitFinished);
}

TEST_F(Journal, AnyChangedByteOfTheHeaderIsNoticed) {
    seal();
    for (size_t at = 0; at < sizeof header; ++at) {
        scratch.cached[0][at] ^= 2;
        const bool is_version = at / sizeof(UwU32) == sizeof header.magic / sizeof(UwU32);
        const SCRATCH_STATE later = is_version ? ScratchNewer : ScratchDamaged;
        EXPECT_EQ(InspectScratch(&journal), at < sizeof header.magic ? ScratchForeign : later);
        scratch.cached[0][at] ^= 2;
    }
}

TEST_F(Journal, APartitionIsBlankIfItStartsWith128KiBOfZeros) {
    std::ranges::fill(scratch.cached, Sector{});
    scratch.cached[256][0] = 1;
    EXPECT_EQ(InspectScratch(&journal), ScratchBlank);
    scratch.cached[255].back() = 1;
    EXPECT_EQ(InspectScratch(&journal), ScratchForeign);
}

} // namespace

DEVICE FindDisk(const UwJournalDisk* Wanted) {
    for (Disk& disk : Journal::current->disks) {
        if (disk.place.port == Wanted->place.port && disk.cached.size() == Wanted->sectors) {
            return &disk;
        }
    }
    return nullptr;
}

BOOLEAN ReadSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    for (UINTN at = 0; at < Count; ++at) {
        static_cast<Sector*>(Data)[at] = static_cast<Disk*>(Device)->cached.at(First + at);
    }
    return TRUE;
}

// A write that loses power gets half of the way.
BOOLEAN WriteSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    const bool has_power = Journal::current->has_power();
    for (UINTN at = 0; at < (has_power ? Count : Count / 2); ++at) {
        static_cast<Disk*>(Device)->cached.at(First + at) = static_cast<Sector*>(Data)[at];
    }
    ++Journal::current->writes;
    return has_power;
}

BOOLEAN FlushDevice(DEVICE Device) {
    const bool has_power = Journal::current->has_power();
    if (auto* disk = static_cast<Disk*>(Device); has_power) {
        disk->durable = disk->cached;
    }
    return has_power;
}
