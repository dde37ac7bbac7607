// No mix of socket calls and frames makes the network stack fail, or keep memory for good.
#include "tests/fuzz/wire.hpp"

#include <cstring>
#include <random>

extern "C" {
#include <lwip/stats.h>
}

extern "C" uint32_t random_number() {
    static std::minstd_rand chance;
    return chance();
}

extern "C" void mbedtls_platform_zeroize(void* bytes, size_t size) {
    std::fill_n(static_cast<char*>(bytes), size, 0);
}

namespace uw::model {
namespace {

constexpr u16 link_port = 81;
constexpr u32 sockets_in_play = 6;
constexpr size_t largest_segment = 1460;

// lwIP's timers catch up by one round at a time.
void pass_time(Wire& wire, u32 milliseconds) {
    constexpr u32 round = 250;
    for (u32 passed = 0; passed < milliseconds; passed += round) {
        wire.mailbox.milliseconds += round;
        wire.call(UW_POLL);
    }
}

u16 any_port(FuzzedDataProvider& input) {
    return input.PickValueInArray<u16>({80, link_port, 82, 83, 0});
}

// Within the bounds that the hypervisor keeps to.
void call_socket(Wire& wire, FuzzedDataProvider& input) {
    UwMailbox& mailbox = wire.mailbox;
    const auto kind =
        static_cast<UwStackCall>(input.ConsumeIntegralInRange<int>(UW_OPEN, UW_CLOSE));
    const u32 size = input.PickValueInArray<u32>({0, 1, 2, 3, UW_MAX_DATAGRAM, UW_MAILBOX_DATA});
    mailbox.socket = input.ConsumeIntegralInRange<u32>(0, sockets_in_play - 1);
    mailbox.size = size;
    mailbox.flag = input.ConsumeBool() ? 1 : 0;
    mailbox.endpoint = {input.PickValueInArray({Wire::peer_address, Wire::own_address, 0U, ~0U}),
                        any_port(input)};
    const int result = wire.call(kind);
    check(kind != UW_SEND || result <= static_cast<int>(size));
    check((kind != UW_OPEN && kind != UW_ACCEPT) || result < static_cast<int>(UW_SOCKETS));
}

void send_segments(Wire& wire, Wire::Flow& flow, FuzzedDataProvider& input) {
    const u8 flags = input.ConsumeIntegral<u8>() ^ 16; // Zero is a plain acknowledgement.
    const u16 window = input.PickValueInArray<u16>({0xffff, 0, 1, largest_segment});
    Bytes options = input.ConsumeBytes<u8>(input.PickValueInArray<size_t>({0, 0, 4, 40}));
    options.resize(options.size() / 4 * 4);
    Bytes data = input.ConsumeBytes<u8>(input.PickValueInArray<size_t>({0, 0, 1, 100}));
    const bool floods = input.ConsumeIntegral<u8>() > 240;
    data.resize(floods ? largest_segment : data.size());
    for (int count = floods ? 25 : 1; count != 0; --count) {
        const Wire::Flow before = flow;
        flow.to_send += data.size();
        wire.send_segment(before, flags, window, options, data);
    }
}

// Chance alone seldom gets as far as a connection. The link takes a caller too, if that is its
// port.
void connect(Wire& wire, Wire::Flow& flow, bool is_server) {
    constexpr u8 syn = 2, ack = 16;
    wire.mailbox.flag = 1;
    wire.mailbox.socket = wire.call(UW_OPEN);
    if (is_server) {
        wire.mailbox.endpoint = {0, flow.own_port};
        check(wire.call(UW_BIND) != 0 || wire.call(UW_BIND) == -UW_EINVAL);
        wire.call(UW_LISTEN);
        wire.send_segment(flow, syn, 0xffff, {}, {});
        wire.send_segment(flow, ack, 0xffff, {}, {});
    } else {
        wire.mailbox.endpoint = {Wire::peer_address, flow.peer_port};
        wire.call(UW_CONNECT);
        wire.send_segment(flow, syn | ack, 0xffff, {}, {});
    }
}

void act(Wire& wire, FuzzedDataProvider& input) {
    const size_t index = input.ConsumeIntegralInRange<size_t>(0, wire.flows.size() - 1);
    Wire::Flow& flow = wire.flows[index];
    const auto some_bytes = [&] { return input.ConsumeBytes<u8>(input.ConsumeIntegral<u8>()); };
    switch (input.ConsumeIntegralInRange(0, 15)) {
    case 0:
        flow = {any_port(input), static_cast<u16>(80 + index), 0, 0};
        if (input.ConsumeBool()) {
            connect(wire, flow, input.ConsumeBool());
        }
        break;
    case 1:
        flow.to_send += input.ConsumeIntegral<std::int16_t>();
        flow.expected += input.ConsumeIntegral<std::int16_t>();
        break;
    case 2:
        wire.send_datagram(flow, some_bytes());
        break;
    case 3:
        wire.send_packet(input.PickValueInArray<u8>({1, 6, 17}), some_bytes());
        break;
    case 4:
        wire.send_frame(index == 0 ? 0x806 : 0x800, some_bytes());
        break;
    case 5:
        pass_time(wire, input.PickValueInArray({250, 1000, 25'000}));
        break;
    case 6 ... 9:
        send_segments(wire, flow, input);
        break;
    default:
        call_socket(wire, input);
    }
}

// Only the link's caller may stay, until the next one comes.
void clear_up(Wire& wire) {
    for (wire.mailbox.socket = 0; wire.mailbox.socket < UW_SOCKETS; ++wire.mailbox.socket) {
        wire.mailbox.flag = 1;
        wire.call(UW_CLOSE);
    }
    const auto is_clear = [] {
        return lwip_stats.memp[MEMP_TCP_PCB]->used <= 1 &&
               lwip_stats.memp[MEMP_UDP_PCB]->used == 0 &&
               lwip_stats.memp[MEMP_TCP_PCB_LISTEN]->used == 1 && lwip_stats.mem.used < 4096;
    };
    for (int seconds = 0; seconds < 7200 && !is_clear(); seconds += 10) {
        pass_time(wire, 10'000);
    }
    check(is_clear());
}

Wire& start() {
    static Wire wire;
    UwStackStart given{};
    given.settings.address = Wire::own_address;
    given.settings.mask = 0xffff'ff00;
    given.settings.link_port = link_port;
    std::memcpy(wire.mailbox.data, &given, sizeof given);
    wire.mailbox.milliseconds = -u32{60'000};
    wire.call(UW_START);
    return wire;
}

} // namespace

// lwIP cannot be started anew, so each input ends with all sockets closed.
void fuzz(FuzzedDataProvider& input) {
    static Wire& wire = start();
    wire.flows = {};
    wire.announce();
    while (input.remaining_bytes() != 0) {
        act(wire, input);
    }
    check(wire.mailbox.link.has_host == 0);
    clear_up(wire);
}

} // namespace uw::model
