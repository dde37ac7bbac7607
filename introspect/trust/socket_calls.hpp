// Serves Linux's calls on IPv4 sockets for trusted processes. A socket is ours from the first call
// that would take it past the guest's own loopback.
#pragma once

#include "hv/base/bytes.hpp"
#include "hv/base/rate_limit.hpp"
#include "introspect/trust/kernel_call.hpp"
#include "introspect/trust/manifest.hpp"
#include "introspect/trust/membership.hpp"
#include "introspect/trust/sockets.hpp"

namespace uw::trust {

class SocketCalls {
public:
    SocketCalls(net::Network& network, Reporter& reporter, PagePool& pool, const Clock& clock,
                const Manifest& manifest, Membership& members);

    Next serve(KernelCall& call);

    // Takes in what the network has changed. True if the CPU is to be sent to the site for waking.
    bool look(bool is_paused);

    Spinlock lock; // For `sockets`.
    Sockets sockets;

private:
    // A call, with who makes it and on what.
    struct Use {
        KernelCall& call;
        Socket* socket;
        Member member; // As it starts, unless the caller is trusted.

        u64 kernels_own() const { return call.load<u64>(call.argument(0), Fact::socket_sock); }
    };

    using Direction = eventlog::NetworkConnect::Direction;

    Next dispatch(KernelCall& call);
    Next wake(KernelCall& call);
    Next poll(KernelCall& call);
    std::optional<Next> claim(Use& use, net::Endpoint peer, bool is_outward);
    Next refuse(const Use& use, net::Endpoint peer, std::string_view reason, Next next);
    void report(const Use& use, Direction direction, net::Endpoint peer);
    Next wait(Use& use, bool may_not, Fact timeout, int would_block = -UW_EAGAIN);

    // In socket_connections.cpp.
    Next bind(Use& use);
    Next listen(Use& use);
    Next connect(Use& use);
    Next accept(Use& use);
    Next name(Use& use);
    Next pass_error_on(Use& use);

    // In socket_transfers.cpp.
    Next send(Use& use);
    Next receive(Use& use);
    Next count_waiting(Use& use);

    net::Network& network_;
    Reporter& reporter_;
    const Clock& clock_;
    const Manifest& manifest_;
    Membership& members_;
    RateLimit refusals_;
    Ticks next_interrupt_ = 0;
    std::array<u8, UW_MAILBOX_DATA> bytes_{};
};

// A `struct sockaddr_in`.
struct SocketAddress {
    static constexpr u16 internet = 2;

    static SocketAddress of(net::Endpoint endpoint) {
        return {internet, __builtin_bswap16(endpoint.port), __builtin_bswap32(endpoint.address)};
    }

    // Of no family, if there is none.
    static SocketAddress at(KernelCall& call, u64 address, u32 size) {
        SocketAddress found{};
        const bool is_whole =
            address != 0 && size >= sizeof found && call.read(address, bytes_in(found));
        return is_whole ? found : SocketAddress{};
    }

    net::Endpoint endpoint() const { return {__builtin_bswap32(number), __builtin_bswap16(port)}; }

    u16 family;
    u16 port;
    u32 number;
    u64 padding = 0;
};

} // namespace uw::trust
