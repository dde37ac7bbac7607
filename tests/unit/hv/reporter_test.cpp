#include "hv/report/reporter.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace uw {
namespace {

struct ReporterTest : testing::Test, Link {
    size_t room() override { return dead ? 0 : 16; }
    size_t send(std::span<const u8> bytes) override {
        const auto taken = bytes.first(std::min(bytes.size(), stalls_after));
        sent.append(taken.begin(), taken.end());
        return taken.size();
    }
    bool idle() override { return !dead; }
    Received receive(std::span<u8>) override { return {}; }
    Ticks time_to_send(size_t bytes) const override { return bytes; }

    ReporterTest() { reporter.open({}); }

    bool dead = false;
    size_t stalls_after = 16;
    std::string sent;
    Clock clock{10'000'000, now()}; // So that a second is short.
    std::array<Doorbell, 2> bells;
    Doorbells doorbells{bells, nullptr};
    std::vector<u8> storage = std::vector<u8>(Reporter::reply_storage + 16384);
    Reporter reporter{*this, clock, doorbells, storage, 1, true};
};

TEST_F(ReporterTest, AnIdleLinkAsksForNoExits) {
    EXPECT_TRUE(bells[0].take(Request::serve_link));
    while (reporter.serve_link(0) != never) {
    }
    const size_t size = sent.size();
    EXPECT_GT(size, 0);
    EXPECT_EQ(reporter.serve_link(0), never);
    EXPECT_EQ(sent.size(), size);
}

TEST_F(ReporterTest, AnotherCpuTakesOverFromASenderThatStopped) {
    EXPECT_EQ(reporter.serve_link(1), never);
    for (const Ticks end = now() + clock.seconds(1); now() < end;) {
    }
    reporter.adopt_link(1);
    EXPECT_TRUE(bells[1].take(Request::serve_link));
    EXPECT_NE(reporter.serve_link(1), never);
    EXPECT_EQ(sent.size(), 16);
}

TEST_F(ReporterTest, InALosslessFloodNoEventWaitsForMuchMoreThanItself) {
    for (int i = 0; i < 5000; ++i) {
        reporter.emit(0, eventlog::ProcessStart{});
    }
    const size_t before = sent.size();
    reporter.emit(0, eventlog::Stats{});
    EXPECT_GT(before, 0);
    EXPECT_LT(sent.size() - before, 200);
}

TEST_F(ReporterTest, WhatAStallingLinkDidNotTakeIsOfferedAgain) {
    reporter.drain();
    for (stalls_after = 1; stalls_after < 16; ++stalls_after) {
        sent.clear();
        reporter.emit(0, eventlog::Mark{.text = "longer than one load of the link"});
        while (reporter.serve_link(0) != never) {
        }
        std::array<u8, 256> body{};
        eventlog::FrameReader reader(body);
        auto result = eventlog::FrameReader::Result::incomplete;
        for (const char byte : sent) {
            result = reader.add(byte);
        }
        EXPECT_EQ(result, eventlog::FrameReader::Result::intact) << stalls_after;
    }
}

TEST_F(ReporterTest, ADeadPortDoesNotHangALosslessMachine) {
    dead = true;
    for (int i = 0; i < 5000; ++i) {
        reporter.emit(0, eventlog::Mark{.text = "flood"});
    }
    reporter.drain();
    EXPECT_EQ(sent, "");
    dead = false;
    reporter.drain();
    EXPECT_NE(sent.find("flood"), std::string::npos);
}

} // namespace
} // namespace uw
