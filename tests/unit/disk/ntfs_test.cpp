// The survey of NTFS against ntfs-3g's tools and against garbage.
#include "tests/unit/disk/survey_rig.hpp"

#include <random>
#include <sstream>

namespace uw::cache {
namespace {

struct NtfsTest : SurveyRig {
    NtfsTest() {
        shell("truncate -s 300M $DISK; mkntfs -qFf " + GetParam() + " $DISK 2>&1;" +
              "ntfscp -q $DISK /bin/sh file");
    }

    ntfs::Extents extents_by_ntfsinfo(ntfs::File file) const {
        std::istringstream rows(shell("ntfsinfo -fvi " + std::to_string(static_cast<int>(file)) +
                                      " $DISK 2>&1 | grep '^\t\t\t0x'"));
        ntfs::Extents extents{};
        u64 in_file = 0;
        for (ntfs::Extent& extent : extents) {
            rows >> std::hex >> in_file >> extent.first >> extent.count;
        }
        return extents;
    }

    void expect_what_the_tools_show() {
        ASSERT_TRUE(latest != nullptr && latest->is_ntfs() && latest->knows_journal);
        const ntfs::Extents log = extents_by_ntfsinfo(ntfs::File::log);
        EXPECT_EQ(latest->ntfs.log, log);
        EXPECT_EQ(latest->ntfs.bitmap, extents_by_ntfsinfo(ntfs::File::bitmap));
        ASSERT_EQ(latest->journal.size(), 1);
        EXPECT_EQ(latest->journal[0].start, latest->sector_of(log[0].first));
        EXPECT_EQ(latest->journal[0].end(), latest->sector_of(log[0].first + log[0].count));

        const Geometry& geometry = latest->geometry;
        EXPECT_EQ(std::stoul(shell("ntfsinfo -fm $DISK 2>&1 | sed -n 's/.*Size in Clusters://p'")),
                  geometry.blocks);
        std::string bitmap;
        for (size_t index = 0; index < latest->groups.size(); ++index) {
            const auto piece = read(
                {latest->groups[index].bitmap_sector, geometry.bitmap_size / disk::sector_size});
            bitmap.append(piece.begin(), piece.end());
        }
        const size_t size = (geometry.blocks + 7) / 8;
        EXPECT_TRUE(bitmap.substr(0, size) ==
                    shell("ntfscat -fi 6 $DISK 2>/dev/null").substr(0, size));
    }
};

TEST_P(NtfsTest, FindsTheLogAndTheWholeBitmap) {
    survey();
    expect_what_the_tools_show();
    survey();
    EXPECT_EQ(findings, 1);
}

TEST_P(NtfsTest, FollowsAResize) {
    survey();
    shell("truncate -s 3G $DISK; ntfsresize -ffP $DISK");
    survey();
    EXPECT_EQ(findings, 2);
    expect_what_the_tools_show();
}

TEST_P(NtfsTest, ATornRecordIsUnknownUntilItIsWrittenAgain) {
    survey([](std::vector<u8>& data) { data.back() ^= data[0] == 'F' ? 1 : 0; });
    ASSERT_TRUE(latest != nullptr && latest->is_ntfs());
    EXPECT_FALSE(latest->knows_journal || latest->groups.size() != 0);
    for (const ntfs::File file : {ntfs::File::log, ntfs::File::bitmap}) {
        const Range record = latest->ntfs.sectors_of(file);
        EXPECT_TRUE(surveyor->depends_on(0, {record.start, 1}));
        EXPECT_FALSE(surveyor->depends_on(0, {record.end(), 1}));
    }
    survey();
    expect_what_the_tools_show();
}

TEST_P(NtfsTest, GarbageCostsFewReadsLeaksNoMemoryAndLeadsNowhereOutsideTheVolume) {
    std::mt19937_64 random(1); // NOLINT: the same each time.
    unsigned known = 0;
    for (unsigned round = 0; round < 3000; ++round) {
        const unsigned reads = survey([&](std::vector<u8>& data) {
            for (unsigned count = 0; count < round % 8; ++count) {
                data[random() % 400] = random() % 2 != 0 ? random() : 0xff * (random() % 2);
            }
        });
        ASSERT_LE(reads, 4);
        const Range whole{0, latest->sector_of(latest->geometry.blocks)};
        for (const Range part : latest->journal) {
            ASSERT_TRUE(whole.contains(part));
        }
        for (size_t index = 0; index < latest->groups.size(); ++index) {
            ASSERT_TRUE(whole.contains(latest->groups[index].bitmap_sector));
        }
        known += latest->knows_journal ? 1 : 0;
    }
    EXPECT_TRUE(known > 500 && known < 2900) << known;
    expect_no_leak();
}

INSTANTIATE_TEST_SUITE_P(, NtfsTest,
                         testing::Values("-c 4096", "-c 512", "-c 131072", "-s 4096 -c 8192"));

// Ntfs-3g's tools put no such lists of runs into the system's files.
struct RecordTest : testing::Test {
    static constexpr size_t data_at = 440, runs_at = data_at + 0x40, size = 1024;

    template <class T>
    void put(size_t at, T value) {
        std::memcpy(&record[at], &value, sizeof value);
    }

    // The runs lie across the end of the first sector.
    ntfs::Extents parse(const std::vector<u8>& runs, u64 clusters) {
        record.fill(0);
        std::memcpy(record.data(), "FILE\x30\x00\x03", 7);
        put<u16>(0x14, data_at);
        put<u16>(0x16, 1);
        put<u32>(data_at, 0x80);
        put<u32>(data_at + 0x04, runs_at - data_at + runs.size());
        put<u8>(data_at + 0x08, 1);
        put<u16>(data_at + 0x20, runs_at - data_at);
        put<u64>(data_at + 0x28, clusters * page_size);
        std::ranges::copy(runs, &record[runs_at]);
        put<u16>(0x30, 0x7777);
        put(0x32, little_endian<u16>(record, 510));
        put<u16>(510, 0x7777);
        put<u16>(1022, 0x7777);
        return ntfs::parse_extents({.cluster_size = page_size, .clusters = 0x2000}, record);
    }

    std::array<u8, size> record{};
};

TEST_F(RecordTest, RunsGoBackwardsAndAcrossTheEndOfASector) {
    EXPECT_EQ(parse({0x21, 3, 0x00, 0x10, 0x22, 0x00, 0x01, 0x00, 0xfe, 0x11, 1, 0x80, 0}, 0x104),
              (ntfs::Extents{{{0x1000, 3}, {0xe00, 0x100}, {0xd80, 1}}}));
}

TEST_F(RecordTest, AListThatIsNotWholeOrNotInsideTheVolumeGivesNothing) {
    const ntfs::Extents none{};
    EXPECT_NE(parse({0x11, 2, 5, 0}, 2), none);
    EXPECT_EQ(parse({0x11, 2, 5, 0}, 3), none);          // It goes on in another record.
    EXPECT_EQ(parse({0x11, 2, 5, 0x01, 1, 0}, 3), none); // A hole.
    EXPECT_EQ(parse({0x11, 2, 0xff, 0}, 2), none);
    EXPECT_EQ(parse({0x21, 2, 0xff, 0x1f, 0}, 2), none);
    EXPECT_EQ(parse({0x21, 2, 5}, 2), none);
    std::vector<u8> many;
    for (size_t count = 0; count <= none.size(); ++count) {
        many.insert(many.end(), {0x11, 1, 2});
    }
    EXPECT_EQ(parse(many, none.size() + 1), none);
}

} // namespace
} // namespace uw::cache
