// A link that keeps what is sent, and receives what a test gives it.
#pragma once

#include "hv/report/reporter.hpp"

#include <deque>
#include <vector>

namespace uw::model {

struct QuietLink final : Link {
    size_t room() override { return 16; }
    size_t send(std::span<const u8> bytes) override {
        sent.insert(sent.end(), bytes.begin(), bytes.end());
        return bytes.size();
    }
    bool idle() override { return true; }
    Ticks time_to_send(size_t bytes) const override { return bytes; }

    Received receive(std::span<u8> out) override {
        size_t size = 0;
        for (; size < out.size() && !arriving.empty(); arriving.pop_front()) {
            out[size++] = arriving.front();
        }
        return {size, std::exchange(overrun, false)};
    }

    std::vector<u8> sent;
    std::deque<u8> arriving;
    bool overrun = false;

    Clock clock{10'000'000'000, now()}; // So that nothing times out.
    std::array<Doorbell, 1> bells;
    Doorbells doorbells{bells, nullptr};
    std::vector<u8> storage = std::vector<u8>(2 * Reporter::reply_storage);
    Reporter reporter{*this, clock, doorbells, storage, 1, false};
};

} // namespace uw::model
