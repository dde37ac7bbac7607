#include "hv/orders/memory_orders.hpp"
#include "tests/unit/hv/guest_tables.hpp"
#include "tests/unit/orders/given_order.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

#include <random>

extern "C" void mbedtls_platform_zeroize(void* buffer, size_t size) {
    std::memset(buffer, 0, size);
}

namespace uw {
namespace {

using namespace model;
using orders::Content;

constexpr u64 base = 0xffff'8880'0000'0000;

struct Part {
    u64 offset;
    u64 size;
    Content content;

    bool operator==(const Part&) const = default;
};

// Three pages that lie in another order in RAM, a hole, and a page of the hypervisor's.
struct MemoryOrdersTest : testing::Test {
    MemoryOrdersTest() {
        for (u64 index = 0; index < 3; ++index) {
            tables.map(paging, base + index * page_size, frame(index) | kernel_page);
        }
        tables.map(paging, base + 4 * page_size, reserved.start | kernel_page);
    }

    static u64 frame(u64 index) { return ram.start + 100 * mib - index * mib; }
    static u8& byte_at(u64 offset) {
        return *pointer_to<u8>(frame(offset / page_size) + offset % page_size);
    }

    GivenOrder give(const auto& kind) {
        return GivenOrder{[&](Order& order) { return subject->carry_out(kind, order); }};
    }

    std::vector<Part> read(const orders::Read& wanted) {
        const GivenOrder order = give(wanted);
        EXPECT_EQ(order.answer_fields().number(), order.parts.size());
        std::vector<Part> parts;
        for (const Bytes& each : order.parts) {
            eventlog::FieldReader fields(each);
            const Part part{fields.number(), fields.number(),
                            static_cast<Content>(fields.number())};
            Bytes bytes = take_bytes(fields);
            if (part.content == Content::lz4) {
                Bytes whole(part.size);
                EXPECT_EQ(LZ4_decompress_safe(reinterpret_cast<char*>(bytes.data()),
                                              reinterpret_cast<char*>(whole.data()),
                                              static_cast<int>(bytes.size()),
                                              static_cast<int>(whole.size())),
                          part.size);
                bytes = whole;
            }
            data.insert(data.end(), bytes.begin(), bytes.end());
            parts.push_back(part);
        }
        return parts;
    }

    // Goes on after each early end, as a host would.
    std::vector<u64> search(u64 from, u64 to, const Bytes& pattern, u64 limit) {
        std::vector<u64> found;
        while (from < to) {
            const GivenOrder order =
                give(orders::Search{root, 4, base + from, to - from, pattern, limit});
            auto fields = order.answer_fields();
            const u64 searched = fields.number();
            for (u64 count = fields.number(); count > 0; --count) {
                found.push_back(from + fields.number());
            }
            from += searched;
        }
        return found;
    }

    Machine machine;
    GuestTables tables;
    const u64 root = tables.take_page();
    const Paging paging{Paging::Mode::four_levels, {root}};
    QuietLink link;
    std::unique_ptr<MemoryOrders> subject =
        std::make_unique<MemoryOrders>(machine.memory, link.reporter);
    std::mt19937 random{1};
    Bytes data;
};

TEST_F(MemoryOrdersTest, AReadTellsDataZerosAndBothKindsOfHoleApart) {
    Bytes expected;
    for (u64 offset = 10; offset < 2 * page_size; ++offset) {
        expected.push_back(byte_at(offset) = offset < page_size ? random() : offset % 7);
    }
    EXPECT_EQ(read({root, 4, base + 10, 5 * page_size}),
              (std::vector<Part>{{0, 4086, Content::plain},
                                 {4086, 4096, Content::lz4},
                                 {8182, 4096, Content::zeros},
                                 {12278, 4096, Content::not_present},
                                 {16374, 4096, Content::not_ram},
                                 {20470, 10, Content::not_present}}));
    EXPECT_EQ(data, expected);
}

TEST_F(MemoryOrdersTest, OneByteAnywhereKeepsAPageFromPassingForZeros) {
    for (u64 offset = 0; offset < 300; ++offset) {
        byte_at(offset) = 1;
        ASSERT_NE(read({root, 4, base, 300}).at(0).content, Content::zeros) << offset;
        byte_at(offset) = 0;
    }
}

TEST_F(MemoryOrdersTest, AllPhysicalAddressesTakeFewPiecesAndLeaveTheHypervisorOut) {
    const u64 all = ~u64{0};
    EXPECT_EQ(
        read({0, 0, 0, ram.end() + 5}),
        (std::vector<Part>{{0, ram.start, Content::not_ram},
                           {ram.start, 4096, Content::zeros},
                           {ram.start + 4096, 4096, Content::lz4},
                           {ram.start + 8192, 4096, Content::lz4},
                           {ram.start + 12288, 4096, Content::lz4},
                           {ram.start + 16384, 4096, Content::lz4},
                           {ram.start + 20480, reserved.start - ram.start - 20480, Content::zeros},
                           {reserved.start, reserved.size, Content::not_ram},
                           {reserved.end(), ram.end() - reserved.end(), Content::zeros},
                           {ram.end(), 5, Content::not_ram}}));
    EXPECT_LT(give(orders::Read{0, 0, ram.end(), all - ram.end()}).pieces, 5);
}

TEST_F(MemoryOrdersTest, AWholeAddressSpaceTakesFewPieces) {
    const Bytes pattern{1};
    const GivenOrder order = give(orders::Search{root, 4, 0, ~u64{0}, pattern, 1});
    EXPECT_EQ(order.outcome, Outcome::done);
    EXPECT_LT(order.pieces, 3000);
}

TEST_F(MemoryOrdersTest, NonsenseIsRefused) {
    for (const orders::Read& wanted :
         {orders::Read{root, 3, 0, 1}, {root + 8, 4, 0, 1}, {root, 4, ~u64{0}, 2}}) {
        EXPECT_EQ(give(wanted).outcome, Outcome::bad_value);
    }
    EXPECT_EQ(give(orders::Search{root, 4, base, 10, {}, 1}).outcome, Outcome::bad_value);
    EXPECT_EQ(give(orders::Hash{root, 4, base + 1, page_size, true}).outcome, Outcome::bad_value);
    EXPECT_EQ(give(orders::Hash{root, 4, base, 4 * page_size, false}).outcome,
              Outcome::not_present);
}

TEST_F(MemoryOrdersTest, ASearchFindsWhatANaiveOneDoes) {
    Bytes all(3 * page_size);
    for (u64 offset = 0; offset < all.size(); ++offset) {
        all[offset] = byte_at(offset) = random() % 8 == 0 ? random() % 3 : 0;
    }
    for (int round = 0; round < 100; ++round) {
        const size_t length = 1 + random() % (round % 2 == 0 ? 9 : 256);
        const auto sample = all.begin() + static_cast<long>(page_size - random() % (length + 1));
        const Bytes pattern(sample, sample + static_cast<long>(length));
        const u64 from = random() % page_size;
        const u64 to = all.size() - random() % page_size;
        std::vector<u64> expected;
        for (u64 at = from; at + length <= to; ++at) {
            if (std::equal(pattern.begin(), pattern.end(), &all[at])) {
                expected.push_back(at);
            }
        }
        ASSERT_EQ(search(from, to, pattern, 100 + random() % 300), expected);
    }
}

TEST_F(MemoryOrdersTest, NoMatchSpansAHole) {
    tables.map(paging, base + 4 * page_size, frame(0) | kernel_page);
    byte_at(3 * page_size - 1) = 'a';
    byte_at(0) = 'b';
    EXPECT_TRUE(search(0, 5 * page_size, {'a', 'b'}, 9).empty());
}

TEST_F(MemoryOrdersTest, TheHashIsThatOfTheStandard) {
    std::memcpy(&byte_at(page_size - 1), "a", 1);
    std::memcpy(&byte_at(page_size), "bc", 2);
    const GivenOrder order = give(orders::Hash{root, 4, base + page_size - 1, 3, false});
    auto fields = order.answer_fields();
    const Bytes digest = take_bytes(fields);
    ASSERT_EQ(digest.size(), 32);
    EXPECT_EQ(Bytes(digest.begin(), digest.begin() + 8),
              (Bytes{0xba, 0x78, 0x16, 0xbf, 0x8f, 0x01, 0xcf, 0xea})); // FIPS 180-2, B.1.
}

TEST_F(MemoryOrdersTest, AKeyedHashIsPoly1305) { // RFC 8439, section 2.5.2.
    const std::string_view text = "Cryptographic Forum Research Group";
    Bytes key{0x85, 0xd6, 0xbe, 0x78, 0x57, 0x55, 0x6d, 0x33, 0x7f, 0x44, 0x52,
              0xfe, 0x42, 0xd5, 0x06, 0xa8, 0x01, 0x03, 0x80, 0x8a, 0xfb, 0x0d,
              0xb2, 0xfd, 0x4a, 0xbf, 0xf6, 0xaf, 0x41, 0x49, 0xf5, 0x1b};
    std::memcpy(&byte_at(0), text.data(), text.size());
    const GivenOrder order = give(orders::Hash{root, 4, base, text.size(), false, key});
    auto fields = order.answer_fields();
    EXPECT_EQ(take_bytes(fields), (Bytes{0xa8, 0x06, 0x1d, 0xc1, 0x30, 0x51, 0x36, 0xc6, 0xc2, 0x2b,
                                         0x8b, 0xaf, 0x0c, 0x01, 0x27, 0xa9}));
    key.pop_back();
    EXPECT_EQ(give(orders::Hash{root, 4, base, 1, false, key}).outcome, Outcome::bad_value);
}

TEST_F(MemoryOrdersTest, AWriteIsWholeOrNothing) {
    const Bytes two{1, 2};
    EXPECT_EQ(give(orders::Write{root, 4, base + 3 * page_size - 1, two}).outcome,
              Outcome::not_present);
    EXPECT_EQ(byte_at(3 * page_size - 1), 0);
    EXPECT_EQ(give(orders::Write{root, 4, base + 4 * page_size, two}).outcome, Outcome::not_ram);
    EXPECT_EQ(give(orders::Write{0, 0, reserved.start - 1, two}).outcome, Outcome::not_ram);
    EXPECT_EQ(give(orders::Write{root, 4, base + page_size - 1, two}).outcome, Outcome::done);
    EXPECT_EQ((Bytes{byte_at(page_size - 1), byte_at(page_size)}), two);
}

} // namespace
} // namespace uw
