#include "introspect/trust/sockets.hpp"

namespace uw::trust {
namespace {

using Role = Socket::Role;

// A task may be woken just before it falls asleep.
constexpr u64 milliseconds_to_wake_again = 20;

} // namespace

Socket* Sockets::find(u64 address) {
    if (life_ != network_.life()) [[unlikely]] {
        revive();
    }
    Socket* found = std::ranges::find(all_, address, &Socket::address);
    return found != all_.end() ? found : nullptr;
}

void Sockets::open(Socket& socket) {
    const int slot = network_.call({.kind = UW_OPEN, .flag = socket.is_stream()}).result;
    socket.slot = std::min<u32>(slot, Socket::lost);
}

Socket* Sockets::add(Socket socket) {
    if (socket.slot == Socket::lost) {
        open(socket);
    }
    if (socket.slot != Socket::lost && all_.push_back(socket)) {
        return all_.end() - 1;
    }
    call(socket, {.kind = UW_CLOSE, .flag = true});
    return nullptr;
}

void Sockets::close(Socket& socket, bool resets) {
    call(socket, {.kind = UW_CLOSE, .flag = resets});
    socket.slot = Socket::lost;
    if (!resets) {
        all_.remove(socket);
    }
}

net::Network::Answer Sockets::call(Socket& socket, net::Network::Call wanted) {
    wanted.socket = socket.slot;
    const auto answer = network_.call(wanted);
    socket.port = socket.port != 0 ? socket.port : state_of(socket).own.port;
    return answer;
}

UwSocketState Sockets::state_of(const Socket& socket) {
    return socket.slot != Socket::lost
               ? network_.state_of(socket.slot)
               : UwSocketState{UW_READABLE | UW_WRITABLE | UW_FAILED | UW_HUNG_UP, 0, {}, {}};
}

// The stack has none of them any more. A connection is gone for good, but a server goes on.
void Sockets::revive() {
    life_ = network_.life();
    for (Socket& socket : all_) {
        socket.slot = Socket::lost;
        if (socket.role != Role::connecting && socket.role != Role::connected) {
            open(socket);
        }
        if (socket.port != 0) {
            call(socket, {.kind = UW_BIND, .endpoint = {0, socket.port}});
        }
        if (socket.role == Role::listening) {
            call(socket, {.kind = UW_LISTEN, .size = socket.backlog});
        } else if (socket.role == Role::datagrams) {
            call(socket, {.kind = UW_CONNECT, .endpoint = socket.peer});
        }
        stir(socket);
    }
}

void Sockets::stir(Socket& socket) {
    socket.is_stirred = socket.is_polled;
    for (Sleeper& each : sleepers_) {
        each.due = each.socket == socket.address && each.due == never ? 0 : each.due;
    }
}

bool Sockets::begin_sleep(u64 task, const Socket& socket) {
    end_sleep(task);
    return sleepers_.push_back({task, socket.address, never});
}

void Sockets::end_sleep(u64 task) {
    sleepers_.erase_if([&](const Sleeper& each) { return each.task == task; });
}

bool Sockets::catch_up() {
    if (life_ != network_.life()) {
        revive();
    }
    const u64 stirred = network_.take_stirred();
    for (Socket& socket : all_) {
        if (socket.slot != Socket::lost && (stirred & bit(socket.slot)) != 0) {
            stir(socket);
        }
    }
    return std::ranges::any_of(all_, &Socket::is_stirred) ||
           std::ranges::any_of(sleepers_, [](const Sleeper& each) { return each.due <= now(); });
}

std::optional<u64> Sockets::next_socket_to_wake() {
    for (Socket& socket : all_) {
        if (std::exchange(socket.is_stirred, false)) {
            return socket.address;
        }
    }
    return std::nullopt;
}

std::optional<u64> Sockets::next_task_to_wake() {
    for (Sleeper& each : sleepers_) {
        if (each.due <= now()) {
            each.due = now() + clock_.milliseconds(milliseconds_to_wake_again);
            return each.task;
        }
    }
    return std::nullopt;
}

void Sockets::disown_all() {
    for (Socket& socket : all_) {
        close(socket, true);
        socket.role = Role::connected;
        stir(socket);
    }
}

bool Sockets::remember(size_t moment) {
    Moment& kept = moments_[moment];
    return std::ranges::all_of(all_, [&](auto& each) { return kept.sockets.add(pool_, each); }) &&
           std::ranges::all_of(sleepers_,
                               [&](auto& each) { return kept.sleepers.add(pool_, each); });
}

void Sockets::recall(size_t moment) {
    catch_up();
    disown_all();
    all_.clear();
    sleepers_.clear();
    moments_[moment].sockets.for_each([&](const Socket& each) { all_.push_back(each); });
    moments_[moment].sleepers.for_each([&](const Sleeper& each) { sleepers_.push_back(each); });
    revive();
}

void Sockets::forget(size_t moment) {
    moments_[moment].sockets.clear(pool_);
    moments_[moment].sleepers.clear(pool_);
}

} // namespace uw::trust
