// The calls that move data, straight between the process's own pages and the network stack.
#include "hv/base/bytes.hpp"
#include "introspect/trust/buffers.hpp"
#include "introspect/trust/socket_calls.hpp"

namespace uw::trust {
namespace {

// The flags of send(2) and recv(2).
constexpr u32 out_of_band = 0x1;
constexpr u32 peek = 0x2;
constexpr u32 truncated = 0x20;
constexpr u32 do_not_wait = 0x40;
constexpr u32 wait_for_all = 0x100;
constexpr u32 error_queue = 0x2000;
constexpr u32 fast_open = 0x2000'0000;

constexpr u32 count_input = 0x541b; // FIONREAD

// A call moves one mailbox of bytes for each exit. In between, the task can be preempted.
Next come_back(KernelCall& call) {
    return call.call(Helper::fault_in_readable, {});
}

} // namespace

Next SocketCalls::send(Use& use) {
    KernelCall& call = use.call;
    const u64 message = call.argument(1);
    const u64 size = call.argument(2) - call.notes.done;
    const u32 flags = call.load<u32>(message, Fact::message_flags);
    const auto given = SocketAddress::at(call, call.load<u64>(message, Fact::message_name),
                                         call.load<u32>(message, Fact::message_name_size));
    const bool is_addressed = given.family == SocketAddress::internet &&
                              (use.socket == nullptr || !use.socket->is_stream());
    if (use.socket == nullptr && !is_addressed) {
        return Next::pass();
    }
    const net::Endpoint peer = is_addressed ? given.endpoint() : use.socket->peer;
    if (peer.port == 0 && use.socket != nullptr) {
        return Next::give(use.socket->is_stream() ? -UW_ENOTCONN : -UW_EDESTADDRREQ);
    }
    if (use.socket == nullptr || !use.socket->is_stream() || network_.is_withheld) {
        if (const auto next = claim(use, peer, true)) {
            return *next;
        }
    }
    Socket& socket = *use.socket;
    if ((flags & (out_of_band | fast_open)) != 0) {
        return Next::give(-UW_EOPNOTSUPP);
    }
    Buffers buffers(call);
    if (const auto next = buffers.find(message, std::min(size, bytes_.size()), Access::read)) {
        return *next;
    }
    if (!socket.is_stream() && (size > UW_MAX_DATAGRAM || buffers.size() != size)) {
        return Next::give(-UW_EMSGSIZE);
    }
    buffers.gather(bytes_);
    const std::span bytes = std::span{bytes_}.first(buffers.size());
    const int result =
        sockets.call(socket, {.kind = UW_SEND, .endpoint = peer, .in = bytes}).result;
    if (result == -UW_EAGAIN) {
        return wait(use, (flags & do_not_wait) != 0, Fact::sock_send_timeout);
    }
    if (result == -UW_EPIPE) {
        return Next::pass(); // The kernel's own socket says so too, and raises SIGPIPE.
    }
    if (result >= 0 && !socket.is_stream() &&
        (peer.address != socket.reported.address || peer.port != socket.reported.port)) {
        report(use, Direction::out, socket.reported = peer);
    }
    if (static_cast<u64>(result) == size) { // Or `sendmmsg` would stop here.
        call.store<u64>(message + call.fact(Fact::iterator_left), 0);
    }
    call.notes.done += std::max(result, 0);
    return result > 0 && static_cast<u64>(result) < size ? come_back(call) : Next::give(result);
}

Next SocketCalls::receive(Use& use) {
    KernelCall& call = use.call;
    Socket& socket = *use.socket;
    const u64 message = call.argument(1);
    const u64 size = call.argument(2) - call.notes.done;
    const u32 flags = call.argument(3);
    if ((flags & (out_of_band | error_queue)) != 0 || (size == 0 && socket.is_stream())) {
        return Next::give(size == 0 ? 0 : (flags & error_queue) != 0 ? -UW_EAGAIN : -UW_EINVAL);
    }
    const UwSocketState state = sockets.state_of(socket);
    if ((state.readiness & (UW_READABLE | UW_HUNG_UP)) == 0) {
        return wait(use, (flags & do_not_wait) != 0, Fact::sock_receive_timeout);
    }
    Buffers buffers(call);
    const u64 wanted = std::min({size, u64{state.waiting}, bytes_.size()});
    if (const auto next = buffers.find(message, wanted, Access::write)) {
        return *next;
    }
    const std::span bytes = std::span{bytes_}.first(buffers.size());
    const auto [result, sender] =
        sockets.call(socket, {.kind = UW_RECEIVE, .flag = (flags & peek) != 0, .out = bytes});
    if (result < 0) {
        return Next::give(result);
    }
    const bool is_heard =
        socket.is_stream() || manifest_[use.member.program].may_hear(sender.address);
    if (!is_heard) {
        if ((flags & peek) != 0) {
            sockets.call(socket, {UW_RECEIVE});
        }
        return refuse(use, sender, "the manifest lacks this caller", come_back(call));
    }
    const u64 count = std::min<u64>(result, bytes.size());
    if (!buffers.scatter(bytes.first(count))) {
        sockets.close(socket, true); // Bytes are lost, and the stream must not go on without them.
        return Next::give(-UW_ENOMEM);
    }
    const u64 name = call.load<u64>(message, Fact::message_name);
    const bool has_name = !socket.is_stream() && name != 0;
    call.store<u32>(message + call.fact(Fact::message_name_size),
                    has_name && call.store(name, SocketAddress::of(sender)) ? sizeof(SocketAddress)
                                                                            : 0);
    if (!socket.is_stream()) {
        const u32 cut = count < static_cast<u64>(result) ? truncated : 0;
        call.store(message + call.fact(Fact::message_flags),
                   call.load<u32>(message, Fact::message_flags) | cut);
        return Next::give((flags & truncated) != 0 ? result : static_cast<int>(count));
    }
    call.notes.done += count;
    const bool wants_more = (flags & wait_for_all) != 0 || count < state.waiting;
    return count != 0 && count < size && wants_more && (flags & peek) == 0 ? come_back(call)
                                                                           : Next::give(0);
}

Next SocketCalls::count_waiting(Use& use) {
    if (static_cast<u32>(use.call.argument(1)) != count_input) {
        return Next::pass();
    }
    const u32 waiting = sockets.state_of(*use.socket).waiting;
    Buffers buffers(use.call);
    if (const auto next = buffers.find({use.call.argument(2), sizeof waiting}, Access::write)) {
        return *next;
    }
    const std::span bytes = bytes_in(waiting);
    return Next::give(buffers.scatter(bytes) ? 0 : -UW_ENOMEM);
}

} // namespace uw::trust
