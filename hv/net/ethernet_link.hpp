// The link as a TLS connection, which the network stack keeps. It has no room until a host
// connects.
#pragma once

#include "hv/net/network.hpp"

namespace uw::net {

class EthernetLink final : public Link {
public:
    EthernetLink(Network& network, const Clock& clock) : network_(network), clock_(clock) {}

    size_t room() override {
        UwLinkState state = network_.link_state();
        if (state.room == 0) {
            network_.call({UW_POLL});
            state = network_.link_state();
        }
        wait_ = state.room != 0       ? 0
                : state.has_host != 0 ? clock_.microseconds(wait_for_room_microseconds)
                                      : clock_.milliseconds(wait_for_host_milliseconds);
        return state.room;
    }

    size_t send(std::span<const u8> bytes) override {
        network_.call({.kind = UW_LINK_SEND, .in = bytes});
        return bytes.size();
    }

    bool idle() override {
        network_.call({UW_POLL});
        return network_.link_state().unacknowledged == 0;
    }

    Received receive(std::span<u8> out) override {
        const int result = network_.call({.kind = UW_LINK_RECEIVE, .out = out}).result;
        return {std::min<size_t>(std::max(result, 0), out.size()), false};
    }

    // Encrypting takes longer than the wire does.
    Ticks time_to_send(size_t) const override { return wait_; }

private:
    static constexpr u64 wait_for_room_microseconds = 200;
    static constexpr u64 wait_for_host_milliseconds = 50;

    Network& network_;
    const Clock& clock_;
    std::atomic<Ticks> wait_{0};
};

} // namespace uw::net
