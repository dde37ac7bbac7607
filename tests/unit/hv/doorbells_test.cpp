// Threads stand for CPUs, and run the loop of Cpu::run.
#include "hv/cpu/doorbells.hpp"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace uw {
namespace {

using Presence = Doorbell::Presence;

constexpr CpuId cpus = 2;
std::array<std::atomic<bool>, cpus + 1> nmi_pending;

struct DoorbellsTest : testing::Test {
    std::array<Doorbell, cpus + 1> bells; // The last is never started.
    Doorbells doorbells{bells, [](CpuId target) { nmi_pending[target] = true; }};

    std::atomic<u64> version{0};  // Of the tables.
    std::atomic<u64> in_force{0}; // The version that no CPU may be behind.
    std::atomic<u64> stale_instructions{0};
    std::atomic<u64> instructions{0};
    std::atomic<unsigned> finished{0};

    // Each CPU calls `work` between exits, for as long as any has rounds left.
    template <class Work>
    void run(unsigned rounds, Work work) {
        std::vector<std::jthread> threads;
        threads.reserve(cpus);
        for (CpuId id = 0; id < cpus; ++id) {
            threads.emplace_back([=, this] {
                u64 cached = 0;
                for (unsigned round = 0; finished < cpus;) {
                    if (enter(id, cached) && round < rounds) {
                        work(id);
                        finished += ++round == rounds ? 1 : 0;
                    }
                }
                bells[id].announce(Presence::unstarted);
            });
        }
    }

    bool enter(CpuId id, u64& cached) {
        Doorbell& bell = bells[id];
        bell.announce(Presence::guest);
        if (bell.any_posted()) {
            bell.announce_exit();
            cached = bell.take(Request::invalidate) ? version.load() : cached;
            if (bell.take(Request::stand_still)) {
                doorbells.stand_still(id);
            }
            if (bell.take(Request::errand)) {
                doorbells.run_errand();
            }
            return false;
        }
        for (int timer = 200; timer > 0; --timer) {
            ++instructions;
            stale_instructions += cached < in_force ? 1 : 0;
            if (nmi_pending[id].exchange(false)) {
                bell.claim_nmi();
                break;
            }
        }
        bell.announce_exit();
        return true;
    }
};

TEST_F(DoorbellsTest, NoCpuRunsOnOldTablesOnceAnInvalidationReturns) {
    Spinlock lock;
    run(300, [&](CpuId) {
        const Locked locked(lock);
        ++version;
        doorbells.invalidate_all_cpus();
        in_force = version.load();
    });
    EXPECT_EQ(version, 600);
    EXPECT_EQ(stale_instructions, 0);
}

TEST_F(DoorbellsTest, NothingRunsWhileTheWorldIsStoppedEvenIfAllCpusStopIt) {
    unsigned stops = 0;
    run(200, [&](CpuId id) {
        doorbells.stop_the_world(id, [&] {
            const u64 before = instructions;
            ++stops;
            for (int wait = 0; wait < 200; ++wait) {
                relax();
            }
            EXPECT_EQ(instructions, before);
        });
    });
    EXPECT_EQ(stops, 400);
}

TEST_F(DoorbellsTest, AnErrandRunsOnItsCpuEvenWhileThatStopsTheWorld) {
    unsigned elsewhere = 0;
    bells[1].announce(Presence::host);
    run(200, [&](CpuId id) {
        if (id != boot_cpu) {
            doorbells.stop_the_world(id, [] {});
            return;
        }
        const auto sender = std::this_thread::get_id();
        EXPECT_TRUE(doorbells.run_on(
            1, [&] { elsewhere += std::this_thread::get_id() != sender ? 1 : 0; }));
    });
    EXPECT_EQ(elsewhere, 200);
}

TEST_F(DoorbellsTest, AnErrandForAnUnstartedCpuIsTakenBack) {
    EXPECT_FALSE(doorbells.run_on(1, [] { ADD_FAILURE(); }));
    EXPECT_FALSE(bells[1].any_posted());
}

TEST(Doorbell, ARingClaimsOneNmiAndALostOneIsForgotten) {
    static std::array<Doorbell, 1> bell;
    Doorbells doorbells(bell, [](CpuId) { bell[0].announce_exit(); });
    const auto ring = [&] {
        bell[0].announce(Presence::guest);
        doorbells.invalidate_all_cpus();
    };
    ring();
    bell[0].forget_lost_ring();
    EXPECT_TRUE(bell[0].claim_nmi());
    EXPECT_FALSE(bell[0].claim_nmi());

    ring();
    bell[0].forget_lost_ring();
    bell[0].forget_lost_ring();
    EXPECT_FALSE(bell[0].claim_nmi());
}

} // namespace
} // namespace uw
