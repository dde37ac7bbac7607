#include "introspect/probes/fetch_job.hpp"
#include "introspect/probes/table.hpp"
#include "tests/unit/hv/guest_tables.hpp"
#include "tests/unit/orders/given_order.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace uw::probes {
namespace {

using namespace model;
using enum orders::Operation;
using Code = std::vector<Program::Instruction>;
using Texts = std::vector<std::string>;

constexpr u64 base = 0x5000'0000;
constexpr u64 hole = base + 2 * page_size;

Bytes assemble(const Code& code) {
    Bytes bytes;
    for (const auto& [operation, a, b, n] : code) {
        std::ranges::copy(spelled(operation, a, b, n), std::back_inserter(bytes));
    }
    return bytes;
}

// Two pages that lie apart in RAM, a hole, and a page of the hypervisor's.
struct ProgramTest : testing::Test {
    ProgramTest() {
        tables.map(paging, base, (ram.start + 9 * mib) | kernel_page);
        tables.map(paging, base + page_size, (ram.start + 5 * mib) | kernel_page);
        tables.map(paging, hole + page_size, reserved.start | kernel_page);
    }

    void store(u64 address, std::string_view bytes) {
        for (const char byte : bytes) {
            *pointer_to<char>(machine.memory.translate(paging, {address++}).address.value) = byte;
        }
    }
    void store(u64 address, u64 value) {
        store(address, {reinterpret_cast<char*>(&value), sizeof value});
    }

    // A truncated value ends with "...", and a missing one is "?".
    Texts outputs(const Code& code, u64 argument, size_t count) {
        const Bytes bytes = assemble(code);
        EXPECT_TRUE(Program::is_valid(bytes));
        program->load(bytes);
        Bytes storage(Values::max_bytes);
        Values values(storage);
        VirtualReader memory(machine.memory, paging);
        run(*program, memory, nullptr, argument, values);
        Texts texts;
        for (size_t index = 0; index < count; ++index) {
            const Value value = values[index];
            texts.push_back(value.kind == orders::Value::missing ? "?"
                            : value.kind == orders::Value::number
                                ? std::to_string(value.number)
                                : std::string(value.text()) +
                                      (value.kind == orders::Value::truncated ? "..." : ""));
        }
        return texts;
    }

    // Gives the rounds, whether it broke, and what comes next.
    std::array<u64, 3> walk(const Code& code, u64 first, u64 until, u64 limit) {
        const Bytes bytes = assemble(code);
        const GivenOrder order{[&](Order& each) {
            return job->start({paging.root.value, 4, bytes, first, until, limit}, each);
        }};
        EXPECT_EQ(order.outcome, Outcome::done);
        auto fields = order.answer_fields();
        return {fields.number(), fields.number(), fields.number()};
    }

    Machine machine;
    GuestTables tables;
    const Paging paging{Paging::Mode::four_levels, {tables.take_page()}};
    std::unique_ptr<Program> program = std::make_unique<Program>();
    std::unique_ptr<FetchJob> job = std::make_unique<FetchJob>(machine.memory);
};

TEST_F(ProgramTest, OnlyWholeShortProgramsThatStayInBoundsAreValid) {
    EXPECT_TRUE(Program::is_valid(assemble(Code(512, {set, 15, 15, 1}))));
    EXPECT_TRUE(Program::is_valid(assemble({{skip_if_equal, 0, 0, 1}, {stop, 0, 0, 0}})));
    for (const Code& code :
         {Code(513, {set, 0, 0, 0}), Code{{set, 16, 0, 0}}, Code{{add, 0, 16, 0}},
          Code{{skip_if_equal, 0, 0, 1}}, Code{{skip_unless_equal, 0, 0, ~u64{0}}, {stop, 0, 0, 0}},
          Code{{skip_if_below, 0, 0, 1}}, Code{{skip_if_missing, 0, 0, 1}},
          Code{{get_register, 0, 0, count_of(orders::Register{})}},
          Code{{static_cast<orders::Operation>(count_of(stop)), 0, 0, 0}}}) {
        EXPECT_FALSE(Program::is_valid(assemble(code)));
    }
    EXPECT_FALSE(Program::is_valid(Bytes{1, 0, 0}));
}

TEST_F(ProgramTest, LoadsCrossPages) {
    store(base + page_size - 3, 0x0807'0605'0403'0201);
    const Code code{{load8, 1, 0, 0},      {put_number, 1, 0, 0}, {load2, 1, 0, 2},
                    {put_number, 1, 0, 0}, {load4, 1, 0, 1},      {put_number, 1, 0, 0}};
    EXPECT_EQ(outputs(code, base + page_size - 3, 3),
              (Texts{std::to_string(0x0807'0605'0403'0201), std::to_string(0x0403),
                     std::to_string(0x0504'0302)}));
}

TEST_F(ProgramTest, NeighboursOfALargePageAreReadAsTheyAreMapped) {
    constexpr u64 first = 0x8000'0000;
    constexpr u64 large = 2 * mib;
    tables.map(paging, first, (ram.start + 40 * mib) | kernel_page, 2);
    tables.map(paging, first + large, (ram.start + 20 * mib) | kernel_page, 2);
    tables.map(paging, first + 2 * large, (ram.start + 30 * mib) | kernel_page);
    tables.map(paging, first + 3 * large, reserved.start | kernel_page, 2);
    store(first + large, 0x1'0000'0007);
    store(first + 2 * large - 4, 0x8'0000'0000);
    Code code{{load8, 1, 0, 0}};
    for (const auto& [load, offset] : {std::pair{load4, large},
                                       {load8, 2 * large - 4},
                                       {load8, 2 * large},
                                       {load8, 3 * large},
                                       {load8, 4 * large}}) {
        code.insert(code.end(), {{load, 1, 0, offset}, {put_number, 1, 0, 0}});
    }
    EXPECT_EQ(outputs(code, first, 5), (Texts{"7", std::to_string(0x8'0000'0000), "8", "?", "?"}));
}

TEST_F(ProgramTest, WhatCannotBeReadIsMissingAndNeverZero) {
    const Code code{{load1, 1, 0, 0 - page_size}, {load8, 1, 0, 0},         {add, 2, 1, 5},
                    {put_number, 2, 0, 0},        {skip_if_equal, 1, 1, 1}, {put_number, 3, 0, 0}};
    for (const u64 address : {hole - 7, hole, hole + page_size, u64{1} << 60}) {
        EXPECT_EQ(outputs(code, address, 2), (Texts{"?", "0"})) << address;
    }
}

TEST_F(ProgramTest, AStringEndsAtItsZeroItsLimitOrAHole) {
    store(base + page_size - 2, "abcd");
    store(hole - 3, std::string_view("xy\0", 3));
    const Code code{{put_string, 0, 0, 9}, {put_string, 0, 0, 4}, {put_string, 0, 0, 3}};
    EXPECT_EQ(outputs(code, base + page_size - 2, 3), (Texts{"abcd", "abcd", "abc..."}));
    EXPECT_EQ(outputs(code, hole - 3, 1), Texts{"xy"});
    store(hole - 1, "z");
    EXPECT_EQ(outputs(code, hole - 3, 1), Texts{"?"});
}

TEST_F(ProgramTest, APathGrowsToTheLeftUntilItsLimit) {
    store(base, "lsbin");
    const auto path = [&](u64 limit) {
        return outputs({{put_bytes, 0, 1, 0},
                        {set, 1, 0, 2},
                        {prepend, 0, 1, limit},
                        {add, 0, 0, 2},
                        {set, 1, 0, 3},
                        {prepend, 0, 1, limit}},
                       base, 1)[0];
    };
    EXPECT_EQ(path(7), "/bin/ls");
    EXPECT_EQ(path(6), "/ls...");
}

TEST_F(ProgramTest, AListEndsAtItsHeadAWildPointerTheLimitOrAFullAnswer) {
    const Code next{{load8, 0, 0, 0}};
    store(base, base + 8);
    store(base + 8, base + 16);
    store(base + 16, base);
    EXPECT_EQ(walk(next, base, base, 99), (std::array<u64, 3>{3, 0, base}));
    EXPECT_EQ(walk(next, base, base, 2), (std::array<u64, 3>{2, 0, base + 16}));
    store(base + 16, base + 16);
    EXPECT_EQ(walk(next, base, base, ~u64{0}), (std::array<u64, 3>{4096, 0, base + 16}));
    store(base + 16, hole);
    EXPECT_EQ(walk(next, base, base, 99), (std::array<u64, 3>{4, 1, 0}));
}

// The sanitizers judge this one too.
TEST_F(ProgramTest, AnyValidProgramFinishesARoundThatFitsTheAnswer) {
    std::mt19937_64 random(1);
    for (u64 address = base; address < hole; address += sizeof(u64)) {
        store(address,
              random() % 2 == 0 ? base + random() % (3 * page_size) : random() >> (random() % 64));
    }
    for (int round = 0; round < 500; ++round) {
        Code code(200);
        for (auto& [operation, a, b, n] : code) {
            operation = static_cast<orders::Operation>(1 + random() % (count_of(stop) - 1));
            a = random() % 4;
            b = random() % 4;
            n = std::array{random() % 9, base + random() % 9000, random() % 9000,
                           random()}[random() % 4];
            n = operation == get_register || operation == skip_if_equal ||
                        operation == skip_unless_equal || operation == skip_if_below ||
                        operation == skip_if_missing || operation == consult
                    ? n % 3
                    : n;
        }
        code.insert(code.end(), 2, {stop, 0, 0, 0});
        ASSERT_EQ(walk(code, base, 0, 1)[0], 1);
    }
}

TEST(Table, AgreesWithAMapThroughAnyChangesAndWhenFull) {
    const auto table = std::make_unique<Table>();
    std::map<u64, u64> truth;
    std::mt19937_64 random(1); // NOLINT: the same in each run.
    const auto key_of = [](u64 number) { return Table::Key{1, 2, number % 100, number / 100}; };
    bool was_full = false;
    for (int round = 0; round < 100'000; ++round) {
        const u64 number = random() % (2 * Table::slots);
        const u64 old = truth.contains(number) ? truth[number] : 0;
        ASSERT_EQ(table->find(key_of(number)), old);
        if (random() % 3 == 0) {
            ASSERT_EQ(table->put(key_of(number), 0), old);
            truth.erase(number);
        } else if (old == 0 && truth.size() == Table::capacity) {
            ASSERT_EQ(table->increase(key_of(number)), std::nullopt);
            was_full = true;
        } else {
            ASSERT_EQ(table->increase(key_of(number)), truth[number]++);
        }
    }
    EXPECT_TRUE(was_full);

    table->erase_if([](const Table::Key& key) { return key.first % 2 == 0; });
    std::erase_if(truth, [](const auto& each) { return each.first % 2 == 0; });
    std::map<u64, u64> left;
    table->scan(0, [&](const Table::Entry& each) {
        return left.emplace(each.key.first + 100 * each.key.second, each.value).second;
    });
    EXPECT_EQ(left, truth);
    for (const auto& [number, value] : truth) {
        ASSERT_EQ(table->find(key_of(number)), value);
    }
}

} // namespace
} // namespace uw::probes
