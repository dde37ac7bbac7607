// The guest's sockets that the network stack stands behind, and the tasks that wait for them. The
// kernel's own socket stays unused, and gives the descriptor, its copies and its wait queue. The
// owner does the locking.
#pragma once

#include "hv/net/network.hpp"
#include "hv/service.hpp"
#include "introspect/probes/keepsakes.hpp"

namespace uw::trust {

struct Socket {
    enum class Role : u8 { datagrams, fresh, connecting, connected, listening };

    static constexpr u32 lost = UW_SOCKETS; // The stack answers ECONNRESET for it.

    bool is_stream() const { return role != Role::datagrams; }

    u64 address = 0; // Of the kernel's `struct socket`.
    u8 program = 0;
    Role role = Role::fresh;
    u32 slot = lost;
    u32 backlog = 0;
    u16 port = 0;
    net::Endpoint peer{};     // By `connect`.
    net::Endpoint reported{}; // The last that a datagram went to.
    bool is_polled = false;
    bool is_stirred = false;
};

class Sockets {
public:
    Sockets(net::Network& network, PagePool& pool, const Clock& clock)
        : network_(network), pool_(pool), clock_(clock) {}

    Socket* find(u64 address);

    // Null if there is no room. Without a slot it opens one.
    Socket* add(Socket socket);
    void close(Socket& socket, bool resets);

    net::Network::Answer call(Socket& socket, net::Network::Call wanted);
    UwSocketState state_of(const Socket& socket);

    [[nodiscard]] bool begin_sleep(u64 task, const Socket& socket);
    void end_sleep(u64 task);

    // Takes in what the network has changed. True if someone is to be woken.
    bool catch_up();

    // Each of those once.
    std::optional<u64> next_socket_to_wake();
    std::optional<u64> next_task_to_wake();

    void disown_all();

    [[nodiscard]] bool remember(size_t moment);
    void recall(size_t moment);
    void forget(size_t moment);

private:
    struct Sleeper {
        u64 task;
        u64 socket;
        Ticks due;
    };

    struct Moment {
        probes::Keepsakes<Socket> sockets;
        probes::Keepsakes<Sleeper> sleepers;
    };

    void open(Socket& socket);
    void revive();
    void stir(Socket& socket);

    net::Network& network_;
    PagePool& pool_;
    const Clock& clock_;
    u64 life_ = 0;
    StaticVector<Socket, size_t{4} * UW_SOCKETS> all_;
    StaticVector<Sleeper, 512> sleepers_;
    std::array<Moment, Service::most_moments> moments_{};
};

} // namespace uw::trust
