// The network stack's surroundings: its mailbox, a card, and one other machine on the wire.
#pragma once

#include "hv/base/address.hpp"
#include "hv/net/mailbox.h"
#include "tests/fuzz/fuzz.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

extern "C" void answer_call();

namespace uw::model {

class Wire {
public:
    static constexpr u32 own_address = 0x0a00'020f;
    static constexpr u32 peer_address = 0x0a00'0202;

    // A connection, as the peer has it.
    struct Flow {
        u16 own_port;
        u16 peer_port;
        u32 to_send;
        u32 expected;
    };

    Wire() {
        for (const u64 place : {UW_STACK_MAILBOX, UW_STACK_REGISTERS, UW_STACK_DMA}) {
            void* wanted = pointer_to<void>(place);
            check(mmap(wanted, UW_STACK_DMA_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == wanted);
        }
        *pointer_to<u64>(UW_STACK_REGISTERS + address_register) = bit(63) | 2; // As in `own_card`.
    }

    // The card sends at once all that it is given.
    int call(UwStackCall kind) {
        mailbox.call = kind;
        answer_call();
        for (; outgoing.descriptors[next_out_].status == 0; next_out_ = (next_out_ + 1) % slots) {
            outgoing.descriptors[next_out_].status = done;
            hear(outgoing.frames[next_out_]);
        }
        return mailbox.result;
    }

    void send_frame(u16 type, const Bytes& content) {
        Bytes frame = join({own_card, peer_card, big(type, 2), content});
        frame.resize(std::min(frame.size(), sizeof incoming.frames[0]));
        std::ranges::copy(frame, incoming.frames[next_in_].begin());
        incoming.descriptors[next_in_].size = frame.size();
        incoming.descriptors[next_in_].status = done | last_part;
        next_in_ = (next_in_ + 1) % slots;
        call(UW_POLL);
    }

    // RFC 826.
    void announce() {
        send_frame(0x806, join({big(0x0001'0800'0604'0002, 8), peer_card, big(peer_address, 4),
                                own_card, big(own_address, 4)}));
    }

    // RFC 791.
    void send_packet(u8 protocol, const Bytes& content) {
        Bytes header = join({big(0x4500, 2), big(20 + content.size(), 2), big(64, 5),
                             big(protocol, 1), big(0, 2), addresses});
        put_checksum(header, 10, {});
        send_frame(0x800, join({header, content}));
    }

    // RFC 768, without a checksum.
    void send_datagram(const Flow& flow, const Bytes& data) {
        send_packet(17, join({ports_of(flow), big(8 + data.size(), 2), big(0, 2), data}));
    }

    // RFC 9293. The options fill whole words.
    void send_segment(const Flow& flow, u8 flags, u16 window, const Bytes& options,
                      const Bytes& data) {
        Bytes segment = join({ports_of(flow), big(flow.to_send, 4), big(flow.expected, 4),
                              big((20 + options.size()) / 4 << 12 | flags, 2), big(window, 2),
                              big(0, 4), options, data});
        put_checksum(segment, 16, join({addresses, big(tcp, 2), big(segment.size(), 2)}));
        send_packet(tcp, segment);
    }

    UwMailbox& mailbox = *pointer_to<UwMailbox>(UW_STACK_MAILBOX);
    std::array<Flow, 4> flows{};

private:
    static constexpr size_t slots = 128;
    static constexpr u64 address_register = 0x5400;
    static constexpr u8 done = 1, last_part = 2, tcp = 6;

    using Frame = std::array<u8, 2048>;

    // As Intel's manual for the 8254x has them.
    struct Descriptor {
        u64 address;
        u16 size;
        u16 command;
        u8 status;
    };

    struct Ring {
        alignas(4096) std::array<Descriptor, slots> descriptors;
        alignas(4096) std::array<Frame, slots> frames;
    };

    static Bytes big(u64 number, size_t size) {
        Bytes bytes(size);
        for (; size != 0; number >>= 8) {
            bytes[--size] = number;
        }
        return bytes;
    }

    static Bytes join(std::initializer_list<Bytes> parts) {
        Bytes all;
        for (const Bytes& part : parts) {
            all.insert(all.end(), part.begin(), part.end());
        }
        return all;
    }

    static Bytes ports_of(const Flow& flow) {
        return big(u64{flow.peer_port} << 16 | flow.own_port, 4);
    }

    static void put_checksum(Bytes& bytes, size_t place, const Bytes& before) {
        u32 sum = 0;
        for (bool is_high = true; const u8 byte : join({before, bytes})) {
            sum += std::exchange(is_high, !is_high) ? byte << 8 : byte;
        }
        std::ranges::copy(big(0xffff - sum % 0xffff, 2), &bytes[place]);
    }

    // The peer keeps in step with each segment that it hears.
    void hear(const Frame& frame) {
        const auto number = [&](size_t place, size_t size) {
            u32 value = 0;
            for (const u8 byte : std::span{frame}.subspan(place, size)) {
                value = value << 8 | byte;
            }
            return value;
        };
        if (number(12, 2) != 0x800 || frame[23] != tcp) {
            return;
        }
        const u16 own_port = number(34, 2), peer_port = number(36, 2);
        const u8 flags = frame[47];
        const u32 size = number(16, 2) - 20 - frame[46] / 16 * 4 + ((flags & 3) != 0 ? 1 : 0);
        Flow& flow = flows[peer_port % flows.size()];
        flow = {own_port, peer_port, number(42, 4), number(38, 4) + size};
    }

    const Bytes own_card{2, 0, 0, 0, 0, 0};
    const Bytes peer_card{2, 0, 0, 0, 0, 1};
    const Bytes addresses = big(u64{peer_address} << 32 | own_address, 8);
    Ring& incoming = pointer_to<Ring>(UW_STACK_DMA)[0];
    Ring& outgoing = pointer_to<Ring>(UW_STACK_DMA)[1];
    size_t next_in_ = 0;
    size_t next_out_ = 0;
};

} // namespace uw::model
