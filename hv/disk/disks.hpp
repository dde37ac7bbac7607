// Takes each disk request from its mediator through the clients and back.
#pragma once

#include "hv/base/spinlock.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/disk/request.hpp"

#include <algorithm>
#include <optional>
#include <string_view>

namespace uw::disk {

// The order in which clients see a request.
enum class Stage : u8 { record, schedule, inspect, count };

class Disks {
public:
    static constexpr size_t max_devices = 16;
    static constexpr size_t max_requests = 256;

    // Has the calling CPU call `look` by that time.
    using Alarm = void (*)(Ticks time);

    explicit Disks(Alarm alarm) : alarm_(alarm) {}

    // Hold it for all of the calls below but `look`.
    Spinlock lock;

    // For clients. One that leaves must release what it holds first.
    void join(Stage stage, Client& client) {
        clients_[static_cast<size_t>(stage)] = &client;
        has_had_client_ = true;
    }
    void leave(Stage stage) { clients_[static_cast<size_t>(stage)] = nullptr; }
    void release(Request& request, Verdict verdict);
    void poll_by(Ticks time);

    // From the device of a request that the client holds, which may be the only time at which the
    // controller is free. One at a time. The reader hears nothing once the request is let go.
    static void read(const Request& held, const OwnRead& own) { held.mediator->read(held, own); }

    // What keeps clients from seeing the truth on this machine, since their silence must not pass
    // for calm. It is given once, after the first has joined, and is empty otherwise.
    std::string_view take_warning(u64 end_of_ram);

    // For mediators. Each gets its first device number and slot, unless they have run out.
    struct Numbers {
        u32 device;
        size_t slot;
    };
    std::optional<Numbers> add(Mediator& mediator, Numbers counts);
    bool has_clients() const {
        return std::ranges::any_of(clients_, [](const Client* each) { return each != nullptr; });
    }
    void submit(Request& request);
    void end(CpuId cpu, Request& request, bool succeeded);

    void look();

private:
    Alarm alarm_;
    std::atomic<Ticks> poll_due_{never};
    Numbers next_{};
    bool has_had_client_ = false;
    bool has_warned_ = false;
    std::array<Client*, static_cast<size_t>(Stage::count)> clients_{};
    StaticVector<Mediator*, max_devices> mediators_;
};

} // namespace uw::disk
