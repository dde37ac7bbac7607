// What all the calls have in common: whose they are, and how a task waits and is woken.
#include "introspect/trust/socket_calls.hpp"

namespace uw::trust {
namespace {

using Errand = KernelCall::Errand;

constexpr u8 loopback_network = 127;
constexpr u16 tcp = 6;
constexpr u16 udp = 17;

constexpr u64 refusal_burst = 64;
constexpr u64 milliseconds_between_refusals = 100;
constexpr u64 milliseconds_to_interrupt_again = 10;

// Linux's own numbers.
constexpr u64 signal_is_pending = bit(2) | bit(17); // TIF_SIGPENDING and TIF_NOTIFY_SIGNAL
constexpr u64 for_ever = low_bits(63);              // MAX_SCHEDULE_TIMEOUT
constexpr int restart_call = 512;                   // ERESTARTSYS
constexpr u64 interruptible = 1;                    // TASK_INTERRUPTIBLE

} // namespace

SocketCalls::SocketCalls(net::Network& network, Reporter& reporter, PagePool& pool,
                         const Clock& clock, const Manifest& manifest, Membership& members)
    : sockets(network, pool, clock), network_(network), reporter_(reporter), clock_(clock),
      manifest_(manifest), members_(members),
      refusals_(clock.milliseconds(milliseconds_between_refusals), refusal_burst) {}

// An error after some bytes have been moved gives their number, and comes again at the next call.
Next SocketCalls::serve(KernelCall& call) {
    const Locked locked(lock);
    KernelCall::Notes& notes = call.notes;
    if (notes.errand == Errand::sleep) {
        sockets.end_sleep(call.task());
        notes.patience = call.helpers_result();
    }
    const bool has_faulted =
        notes.errand == Errand::fault_in && call.helpers_result() >= notes.asked;
    const Next next = has_faulted ? Next::give(-UW_EFAULT) : dispatch(call);
    return next.kind != Next::Kind::call && notes.done != 0
               ? Next::give(static_cast<std::int64_t>(notes.done))
               : next;
}

Next SocketCalls::dispatch(KernelCall& call) {
    const Site site = call.site();
    if (site == Site::wake || site == Site::stream_poll || site == Site::datagram_poll) {
        return site == Site::wake ? wake(call) : poll(call);
    }
    Use use{call, sockets.find(call.argument(0)), {}};
    const bool may_claim = site == Site::bind || site == Site::stream_connect ||
                           site == Site::datagram_connect || site == Site::send;
    if (use.socket != nullptr && site == Site::release) {
        sockets.close(*use.socket, false);
        return Next::pass();
    }
    if (use.socket == nullptr && !may_claim) {
        return Next::pass();
    }
    if (call.load<u64>(call.task(), Fact::task_memory) != 0) { // A kernel thread borrows any space.
        use.member = members_.trusted_on(call.cpu).value_or(Member{});
    }
    if (use.socket != nullptr &&
        (!use.member.is_trusted() || use.member.program != use.socket->program)) {
        return refuse(use, use.socket->peer, "the socket is another program's, or trust has ended",
                      Next::give(-UW_EPERM));
    }
    switch (site) {
    case Site::bind:
        return bind(use);
    case Site::listen:
        return listen(use);
    case Site::stream_connect:
    case Site::datagram_connect:
        return connect(use);
    case Site::accept:
        return accept(use);
    case Site::name:
        return name(use);
    case Site::send:
        return send(use);
    case Site::receive:
        return receive(use);
    case Site::shut_down: {
        const u32 sides = call.argument(1) + 1;
        return Next::give(sides - 1 > UW_SHUT_WRITING
                              ? -UW_EINVAL
                              : sockets.call(*use.socket, {.kind = UW_SHUT, .size = sides}).result);
    }
    case Site::get_option:
        return pass_error_on(use);
    case Site::control:
        return count_waiting(use);
    default:
        return Next::give(-UW_EINVAL);
    }
}

// Gives what the call comes to, unless it has a socket of ours and may go on.
std::optional<Next> SocketCalls::claim(Use& use, net::Endpoint peer, bool is_outward) {
    KernelCall& call = use.call;
    const bool is_own = peer.address == 0 || peer.address == network_.address();
    if (is_outward ? peer.address == 0 || peer.address >> 24 == loopback_network : !is_own) {
        return use.socket == nullptr ? Next::pass() : Next::give(-UW_ENETUNREACH);
    }
    if (!use.member.is_trusted()) {
        return is_outward ? refuse(use, peer, "the process is not trusted", Next::pass())
                          : Next::pass();
    }
    if (is_outward && !manifest_[use.member.program].may_reach(peer)) {
        return refuse(use, peer, "the manifest lacks this destination", Next::give(-UW_EPERM));
    }
    if (is_outward && network_.is_withheld) {
        return refuse(use, peer, "a checkpoint keeps the network off", Next::give(-UW_ENETDOWN));
    }
    if (use.socket == nullptr) {
        const u64 own = use.kernels_own();
        const u16 protocol = call.load<u16>(own, Fact::sock_protocol);
        if ((protocol != tcp && protocol != udp) ||
            call.load<u16>(own, Fact::sock_family) != SocketAddress::internet ||
            call.load<u16>(call.argument(0), Fact::socket_type) != (protocol == tcp ? 1 : 2) ||
            call.load<u64>(call.argument(0), Fact::socket_file) == 0) {
            return Next::pass();
        }
        use.socket =
            sockets.add({.address = call.argument(0),
                         .program = use.member.program,
                         .role = protocol == tcp ? Socket::Role::fresh : Socket::Role::datagrams});
    }
    return use.socket != nullptr ? std::nullopt : std::optional{Next::give(-UW_ENOBUFS)};
}

Next SocketCalls::refuse(const Use& use, net::Endpoint peer, std::string_view reason, Next next) {
    if (refusals_.admit(now())) {
        const CpuId cpu = use.call.cpu;
        reporter_.emit(
            cpu, eventlog::NetworkRefuse{
                     .space = members_.space_on(cpu),
                     .pid = use.call.load<u32>(use.call.task(), Fact::task_pid),
                     .program = use.member.is_trusted() ? manifest_[use.member.program].name() : "",
                     .peer = text_of(net::spell(peer.address)),
                     .port = peer.port,
                     .reason = reason});
    }
    return next;
}

void SocketCalls::report(const Use& use, Direction direction, net::Endpoint peer) {
    using Protocol = eventlog::NetworkConnect::Protocol;
    reporter_.emit(use.call.cpu,
                   eventlog::NetworkConnect{.space = use.member.space,
                                            .pid = use.member.pid,
                                            .program = manifest_[use.member.program].name(),
                                            .protocol = use.socket->is_stream() ? Protocol::tcp
                                                                                : Protocol::udp,
                                            .direction = direction,
                                            .peer = text_of(net::spell(peer.address)),
                                            .port = peer.port,
                                            .own_port = use.socket->port});
}

Next SocketCalls::wait(Use& use, bool may_not, Fact timeout, int would_block) {
    KernelCall& call = use.call;
    u64& patience = call.notes.patience;
    if (std::exchange(call.notes.has_waited, 1) == 0) {
        patience = call.load<u64>(use.kernels_own(), timeout);
    }
    if (may_not || patience == 0) {
        return Next::give(would_block);
    }
    if ((call.load<u64>(call.task(), Fact::task_flags) & signal_is_pending) != 0) {
        return Next::give(patience == for_ever ? -restart_call : -UW_EINTR);
    }
    return sockets.begin_sleep(call.task(), *use.socket)
               ? call.call(Helper::schedule_timeout_interruptible, {patience}, Errand::sleep)
               : Next::give(-UW_ENOMEM);
}

// The caller joins the socket's wait queue first, as the kernel's own function would have it do.
Next SocketCalls::poll(KernelCall& call) {
    const auto [file, address, table, unused] = call.notes.arguments;
    Socket* socket = sockets.find(address);
    if (socket == nullptr) {
        return Next::pass();
    }
    socket->is_polled = true;
    const u64 join = table != 0 ? call.load<u64>(table, Fact::poll_function) : 0;
    if (join != 0 && std::exchange(call.notes.errand, Errand::other) == Errand::none) {
        return Next::call(join, {file, address + call.fact(Fact::socket_queue), table});
    }
    return Next::give(sockets.state_of(*socket).readiness);
}

bool SocketCalls::look(bool is_paused) {
    const Locked locked(lock);
    if (!sockets.catch_up() || now() < next_interrupt_ || is_paused) {
        return false;
    }
    next_interrupt_ = now() + clock_.milliseconds(milliseconds_to_interrupt_again);
    return true;
}

Next SocketCalls::wake(KernelCall& call) {
    next_interrupt_ = 0;
    if (const auto task = sockets.next_task_to_wake()) {
        return call.call(Helper::wake_up_process, {*task});
    }
    if (const auto socket = sockets.next_socket_to_wake()) {
        return call.call(Helper::wake_up, {*socket + call.fact(Fact::socket_queue), interruptible});
    }
    return Next::pass();
}

} // namespace uw::trust
