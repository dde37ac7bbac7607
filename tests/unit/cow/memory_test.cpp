// The memory side of checkpoints, against plain maps.
#include "cow/memory_store.hpp"
#include "tests/unit/cow/counting_room.hpp"
#include "tests/unit/hv/recording_watcher.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw::cow {
namespace {

using namespace model;
using Words = std::map<u64, u64>;

struct PoolTest : testing::Test {
    static constexpr u64 pages = 24;

    Machine machine; // For its RAM.
    PagePool pool{{ram.start, pages* page_size}};
    std::mt19937_64 random{1}; // NOLINT: the same each time.
};

TEST_F(PoolTest, NoPageHasTwoOwnersAndEachCanBeHad) {
    pool.annex({ram.start + mib, 3 * page_size});
    pool.annex({ram.start + 2 * mib, 5 * page_size});
    std::set<void*> taken;
    for (unsigned round = 0; round < 5000; ++round) {
        if (random() % 4 < (round / 100 % 2 == 0 ? 3U : 1U)) {
            const bool borrows = random() % 4 != 0;
            void* page = borrows ? pool.borrow_page() : pool.take_page();
            ASSERT_EQ(page == nullptr, taken.size() == pages + 8);
            if (page != nullptr) {
                ASSERT_TRUE(taken.insert(page).second);
                ASSERT_TRUE(borrows || word_at(address_of(page)) == 0);
                word_at(address_of(page)) = 1;
            }
        } else if (!taken.empty()) {
            const auto page = std::next(taken.begin(), static_cast<int>(random() % taken.size()));
            pool.give_back(taken.extract(page).value());
        }
        ASSERT_EQ(pool.pages_left(), pages + 8 - taken.size());
    }
}

TEST_F(PoolTest, AnnexesAreBorrowedFirstAndContiguousPagesReturnWithTheLastLoan) {
    const Range annex{ram.start + mib, 2 * page_size};
    pool.annex(annex);
    std::vector<void*> loans;
    while (void* page = pool.borrow_page()) {
        EXPECT_EQ(annex.contains(address_of(page)), loans.size() < 2);
        loans.push_back(page);
    }
    EXPECT_TRUE(pool.take_pages(1).empty());
    std::ranges::shuffle(loans, random);
    std::ranges::for_each(loans, [&](void* page) { pool.give_back(page); });
    EXPECT_TRUE(pool.take_pages(pages + 1).empty());
    EXPECT_EQ(address_of(pool.take_pages(pages).data()), ram.start);
}

Words::value_type pair_of(std::optional<SparseMap::Entry> entry) {
    return entry ? Words::value_type{entry->key, entry->value} : Words::value_type{~u64{0}, 0};
}

Words::value_type first_from(const Words& words, u64 key) {
    const auto found = words.lower_bound(key);
    return found != words.end() ? *found : pair_of(std::nullopt);
}

TEST_F(PoolTest, ASparseMapAgreesWithAnOrderedOneEvenWhenThePoolRunsOut) {
    unsigned refusals = 0;
    for (const unsigned bits : {1, 6, 7, 19, 49, 60}) {
        SparseMap::Nodes nodes(pool);
        SparseMap map(nodes, bits);
        Words words;
        u64 key = 0;
        for (u64 round = 1; round <= 3000 || !words.empty(); ++round) {
            const std::array keys{key + 1, key - 63, random(), ~u64{0}, random() >> random() % 64};
            key = keys[random() % keys.size()] & low_bits(bits);
            if (round > 3000 || random() % 3 == 0) {
                const auto first = first_from(words, 0);
                ASSERT_EQ(pair_of(map.take_first()), first);
                words.erase(first.first);
            } else if (u64* value = map.insert(key)) {
                ASSERT_EQ(std::exchange(*value, round), std::exchange(words[key], round));
            } else {
                ASSERT_TRUE(pool.pages_left() == 0 && !words.contains(key));
                ++refusals;
            }
            const u64 near = key + random() % 3;
            ASSERT_EQ(map.find(near) != nullptr, words.contains(near));
            ASSERT_EQ(pair_of(map.first_from(near)), first_from(words, near));
            ASSERT_EQ(map.size(), words.size());
        }
        ASSERT_EQ(pool.used(), 0);
    }
    EXPECT_GT(refusals, 100);
}

TEST_F(PoolTest, MapsHandEachOtherTheirKeysWithTheMemoryForOneKey) {
    void* const spare[] = {pool.borrow_page(), pool.borrow_page()};
    static_assert(std::size(spare) == SparseMap::pages_for_one_key);
    SparseMap::Nodes nodes(pool);
    SparseMap from(nodes, 60);
    SparseMap to(nodes, 60);
    while (from.insert(random() >> (4 + random() % 56)) != nullptr) {
    }
    const u64 count = from.size();
    std::ranges::for_each(spare, [&](void* page) { pool.give_back(page); });
    while (!from.empty()) {
        ASSERT_NE(to.insert(pair_of(from.take_first()).first), nullptr);
    }
    EXPECT_EQ(to.size(), count);
}

struct MemoryStoreTest : testing::Test {
    static constexpr u64 first = ram.start;
    static constexpr u64 far = ram.start + 64 * mib;

    void roll_back() {
        while (store.restore_one()) {
        }
    }
    void commit() {
        while (store.depth() > 1 ? store.merge_one() : store.discard_one()) {
        }
        store.pop();
    }
    bool hypervisor_writes(u64 address, u64 value) {
        return machine.memory.write(0, {address}, {reinterpret_cast<u8*>(&value), sizeof value});
    }
    bool device_writes(u64 address, u64 value) {
        const Range region{address, sizeof value};
        const bool may = store.keep_for_device(0, {&region, 1});
        if (may) {
            word_at(address) = value;
        }
        return may;
    }
    u64 word_in(size_t layer, u64 address) {
        u64 value = 0;
        EXPECT_TRUE(store.read(layer, {address}, {reinterpret_cast<u8*>(&value), sizeof value}));
        return value;
    }

    Machine machine{{.cpus = 3, .pool_pages = 2048}};
    CountingRoom share{machine.pool};
    MemoryStore store{machine.memory, machine.watches, share.room};
    RecordingWatcher writes{machine, Access::write};
    RecordingWatcher reads{machine, Access::read};
    Processor& cpu = machine.cpu(0);
    const u64 used_at_first = machine.pool.used();
};

TEST_F(MemoryStoreTest, EveryLayerKeepsItsRamWhoeverWritesAndWhateverElseWatches) {
    std::mt19937_64 random(2); // NOLINT: the same each time.
    std::vector<u64> addresses;
    for (const u64 start : {first, first + 2 * mib - 2 * page_size, far, reserved.end()}) {
        for (u64 page = start; page < start + 4 * page_size; page += page_size) {
            addresses.insert(addresses.end(), {page, page + page_size - 8});
        }
    }
    const auto any = [&] { return addresses[random() % addresses.size()]; };
    Words present;
    std::vector<Words> past;
    for (u64 round = 1; round <= 12'000; ++round) {
        Processor& writer = machine.cpu(random() % 3);
        const u64 address = any();
        const u64 choice = random() % 100;
        if (choice < 30) {
            const u64 other = any();
            writer.write_all({address, other}, present[address] = present[other] = round);
        } else if (choice < 40) {
            ASSERT_TRUE(hypervisor_writes(address, present[address] = round));
        } else if (choice < 50) {
            ASSERT_TRUE(device_writes(address, present[address] = round));
        } else if (choice < 55) {
            writer.patch_code(any() & -page_size, std::array<u8, 1>{0xcc});
            writer.write(address, present[address] = round);
        } else if (choice < 65) {
            RecordingWatcher& watcher = random() % 2 == 0 ? writes : reads;
            ASSERT_TRUE(random() % 3 == 0 ? watcher.watch(address) : watcher.unwatch(address));
            machine.watches.tidy();
        } else if (choice < 75) {
            ASSERT_EQ(writer.read(address), present[address]);
        } else if (choice < 79 && past.size() < most_checkpoints) {
            store.push();
            past.push_back(present);
        } else if (choice < 83 && !past.empty()) {
            roll_back();
            present = past.back();
            for (const u64 each : addresses) {
                ASSERT_EQ(word_at(each), present[each]) << round;
            }
        } else if (choice < 87 && !past.empty()) {
            commit();
            past.pop_back();
        }
        const size_t layer = random() % (past.size() + 1);
        ASSERT_EQ(word_in(layer, address), (layer < past.size() ? past[layer] : present)[address])
            << round;
    }
    while (store.depth() != 0) {
        commit();
    }
    for (const u64 address : addresses) {
        ASSERT_TRUE(writes.unwatch(address) && reads.unwatch(address));
    }
    machine.watches.tidy();
    EXPECT_EQ(machine.pool.used(), used_at_first);
    EXPECT_EQ(share.complaints, 0);
}

TEST_F(MemoryStoreTest, APageCostsOneExitAnIntervalAndEachRollbackGivesAllMemoryBack) {
    store.push();
    for (unsigned round = 0; round < 3; ++round) {
        const unsigned exits = cpu.exits;
        for (u64 index = 0; index < 160; ++index) { // In more blocks than wait to be rejoined.
            cpu.write(first + index % 80 * 2 * mib, 1);
        }
        EXPECT_EQ(cpu.exits - exits, 80);
        EXPECT_EQ(store.pages_in(0), 80);
        roll_back();
        EXPECT_EQ(machine.pool.used(), used_at_first);
    }
    commit();
    EXPECT_EQ(machine.leaf(first).size, gib);
    EXPECT_EQ(machine.leaf(first).access, Access::all);
}

TEST_F(MemoryStoreTest, ABlockThatWasWrittenAllOverAndRejoinedLeavesNoTableBehind) {
    for (const bool rolls_back : {true, false}) {
        store.push();
        for (u64 page = first; page < first + 2 * mib; page += page_size) {
            cpu.write(page, 1);
        }
        ASSERT_TRUE(writes.watch(first) && writes.unwatch(first));
        machine.watches.tidy();
        ASSERT_EQ(machine.leaf(first).size, 2 * mib);
        if (rolls_back) {
            roll_back();
            EXPECT_EQ(machine.leaf(first).access, Access::read | Access::execute);
        }
        commit();
        EXPECT_EQ(word_at(first), rolls_back ? 0 : 1);
        EXPECT_EQ(machine.pool.used(), used_at_first);
    }
}

TEST_F(MemoryStoreTest, WritesOutsideRamCannotFillThePoolWithTables) {
    store.push();
    for (u64 address = ram.end(); address < 20 * gib; address += 6 * mib) {
        ASSERT_TRUE(machine.watches.ask_keeper(0, {address}, Origin::guest));
        ASSERT_EQ(machine.leaf(address).access, Access::all);
    }
    EXPECT_EQ(machine.leaf(ram.end() - 1).access, Access::read | Access::execute);
    EXPECT_EQ(machine.pool.used(), used_at_first + page_size);
    commit();
    EXPECT_EQ(machine.pool.used(), used_at_first);
}

TEST_F(MemoryStoreTest, AViewLetsAWriteThroughThatAnotherCpuHasUnsealedMeanwhile) {
    ASSERT_TRUE(writes.watch(first) && writes.watch(far));
    cpu.write(first, 1);
    store.push();
    ASSERT_FALSE(cpu.try_write_all({first, far}, 2));
    machine.cpu(1).write(far, 3);
    cpu.write_all({first, far, far + page_size}, 2);
    EXPECT_EQ(word_at(far), 2);
    roll_back();
    EXPECT_EQ((Words{{word_at(first), word_at(far) + word_at(far + page_size)}}), (Words{{1, 0}}));
}

TEST_F(MemoryStoreTest, AViewThatOpensOnePageLeavesItsNeighboursSealed) {
    ASSERT_TRUE(reads.watch(first));
    store.push();
    cpu.patch_code(far, std::array<u8, 1>{0xcc});
    EXPECT_EQ(cpu.fetch(far), 0xcc);
    cpu.write(far + page_size, 1);
    cpu.write_all({first, first + page_size}, 1);
    EXPECT_EQ(store.pages_in(0), 3);
}

TEST_F(MemoryStoreTest, WatchersHearOfARollbackWithThePageAsItWas) {
    ASSERT_TRUE(writes.watch(first));
    cpu.write(first, 1);
    store.push();
    cpu.write(first, 2);
    roll_back();
    EXPECT_EQ(writes.written, (std::vector<u64>{1, 2, 1}));
}

TEST_F(MemoryStoreTest, AFullStoreHoldsWritesBackAndKeepsItsReserveForTheHypervisor) {
    store.push();
    cpu.write(first, 1);
    share.leave(10);
    cpu.write(first, 2);
    EXPECT_FALSE(cpu.try_write(far, 2) || cpu.try_write(far, 2) || device_writes(far, 2));
    EXPECT_EQ(share.complaints, 3);
    u64 page = far;
    for (; hypervisor_writes(page, 3); page += page_size) {
    }
    EXPECT_GT(page, far + 5 * page_size);
    EXPECT_EQ(word_at(page), 0);
    roll_back();
    EXPECT_EQ(word_at(first) + word_at(far) + word_at(page - page_size), 0);
    share.give_back();
    commit();
    EXPECT_EQ(machine.pool.used(), used_at_first);
}

TEST_F(MemoryStoreTest, AStoreThatHasGivenUpLetsWritesGoAhead) {
    store.push();
    share.leave(10);
    store.give_up();
    cpu.write(far, 1);
    EXPECT_EQ(store.pages_in(0), 0);
    commit();
    EXPECT_FALSE(store.has_given_up());
}

TEST_F(MemoryStoreTest, APageThatWasWrittenWithWhatItHeldIsNoDifference) {
    store.push();
    cpu.write(first, 0);
    cpu.write(far + page_size - 8, 1);
    std::map<u64, bool> changes;
    for (const u64 from : {u64{0}, first + page_size}) {
        const auto change = store.change_from({from}).value_or(MemoryStore::Change{});
        changes[change.page.value] = change.differs;
    }
    EXPECT_FALSE(store.change_from({far + page_size}).has_value());
    EXPECT_EQ(changes, (std::map<u64, bool>{{first, false}, {far, true}}));
}

} // namespace
} // namespace uw::cow
