// The calls that make connections, and ask about them.
#include "introspect/trust/socket_calls.hpp"

namespace uw::trust {
namespace {

using Role = Socket::Role;

constexpr u32 non_blocking = 0x800; // O_NONBLOCK
constexpr int socket_level = 1;     // SOL_SOCKET
constexpr int error_option = 4;     // SO_ERROR

} // namespace

Next SocketCalls::bind(Use& use) {
    const auto given = SocketAddress::at(use.call, use.call.argument(1), use.call.argument(2));
    if (given.family != SocketAddress::internet) {
        return use.socket == nullptr ? Next::pass() : Next::give(-UW_EINVAL);
    }
    if (const auto next = claim(use, given.endpoint(), false)) {
        return *next;
    }
    if (use.socket->port != 0) {
        return Next::give(-UW_EINVAL);
    }
    const net::Endpoint own{0, given.endpoint().port}; // DHCP may change the address.
    const int result = sockets.call(*use.socket, {.kind = UW_BIND, .endpoint = own}).result;
    if (result == 0 && !use.socket->is_stream() && own.port != 0) {
        report(use, Direction::listen, {});
    }
    return Next::give(result);
}

Next SocketCalls::listen(Use& use) {
    Socket& socket = *use.socket;
    socket.backlog = use.call.argument(1);
    const int result = sockets.call(socket, {.kind = UW_LISTEN, .size = socket.backlog}).result;
    if (result == 0 && std::exchange(socket.role, Role::listening) != Role::listening) {
        report(use, Direction::listen, {});
    }
    return Next::give(result);
}

Next SocketCalls::connect(Use& use) {
    KernelCall& call = use.call;
    const auto given = SocketAddress::at(call, call.argument(1), call.argument(2));
    if (given.family != SocketAddress::internet) {
        if (use.socket == nullptr || use.socket->is_stream() || given.family != 0) {
            return use.socket == nullptr ? Next::pass() : Next::give(-UW_EAFNOSUPPORT);
        }
        use.socket->peer = {};
        return Next::give(sockets.call(*use.socket, {UW_CONNECT}).result);
    }
    if (const auto next = claim(use, given.endpoint(), true)) {
        return *next;
    }
    Socket& socket = *use.socket;
    const bool is_new = socket.role == Role::fresh || !socket.is_stream();
    if (is_new) {
        const int result =
            sockets.call(socket, {.kind = UW_CONNECT, .endpoint = given.endpoint()}).result;
        if (result == 0) {
            socket.reported = socket.peer = given.endpoint();
            report(use, Direction::out, socket.peer);
        }
        if (result != 0 || !socket.is_stream()) {
            return Next::give(result);
        }
        socket.role = Role::connecting;
    }
    if (socket.role != Role::connecting) {
        return Next::give(-UW_EISCONN);
    }
    if (sockets.state_of(socket).readiness == 0) {
        const bool was_waiting = is_new || call.notes.has_waited != 0;
        return wait(use, (call.argument(3) & non_blocking) != 0, Fact::sock_send_timeout,
                    was_waiting ? -UW_EINPROGRESS : -UW_EALREADY);
    }
    socket.role = Role::connected;
    return Next::give(sockets.call(socket, {UW_TAKE_ERROR}).result);
}

// The kernel has made the new `struct socket`, but what it holds is the protocol's to make.
Next SocketCalls::accept(Use& use) {
    KernelCall& call = use.call;
    const u64 made = call.argument(1);
    if (use.socket->role != Role::listening || use.socket->slot == Socket::lost) {
        return Next::give(-UW_EINVAL);
    }
    if (sockets.state_of(*use.socket).readiness == 0 || network_.is_withheld) {
        const u32 flags = call.fact(Fact::accept_has_structure) != 0
                              ? call.load<u32>(call.argument(2), Fact::accept_flags)
                              : call.argument(2);
        return wait(use, (flags & non_blocking) != 0, Fact::sock_receive_timeout);
    }
    if (call.load<u64>(made, Fact::socket_sock) == 0) {
        return call.notes.errand == KernelCall::Errand::other
                   ? Next::give(-UW_ENOMEM)
                   : call.call(Helper::inet_create,
                               {call.load<u64>(use.kernels_own(), Fact::sock_network), made});
    }
    const u32 slot = sockets.call(*use.socket, {UW_ACCEPT}).result;
    const Socket wanted{
        .address = made, .program = use.socket->program, .role = Role::connected, .slot = slot};
    use.socket = slot < Socket::lost ? sockets.add(wanted) : nullptr;
    if (use.socket == nullptr) {
        return Next::give(-UW_ENOBUFS);
    }
    const UwSocketState state = sockets.state_of(*use.socket);
    use.socket->peer = state.peer;
    use.socket->port = state.own.port;
    if (!manifest_[use.member.program].may_hear(state.peer.address)) {
        sockets.close(*use.socket, true);
        return refuse(use, state.peer, "the manifest lacks this caller",
                      Next::give(-UW_ECONNABORTED));
    }
    report(use, Direction::in, state.peer);
    return Next::give(0);
}

Next SocketCalls::name(Use& use) {
    const Socket& socket = *use.socket;
    const bool of_peer = static_cast<u32>(use.call.argument(2)) != 0;
    if (of_peer && (socket.peer.port == 0 || sockets.state_of(socket).readiness == 0)) {
        return Next::give(-UW_ENOTCONN);
    }
    const net::Endpoint own{socket.peer.port != 0 ? network_.address() : 0, socket.port};
    const SocketAddress found = SocketAddress::of(of_peer ? socket.peer : own);
    return Next::give(use.call.store(use.call.argument(1), found) ? int{sizeof found} : -UW_ENOMEM);
}

// The kernel goes on to take it from its own socket.
Next SocketCalls::pass_error_on(Use& use) {
    KernelCall& call = use.call;
    if (static_cast<int>(call.argument(1)) == socket_level &&
        static_cast<int>(call.argument(2)) == error_option) {
        const int error = -sockets.call(*use.socket, {UW_TAKE_ERROR}).result;
        call.store(use.kernels_own() + call.fact(Fact::sock_error), error);
    }
    return Next::pass();
}

} // namespace uw::trust
