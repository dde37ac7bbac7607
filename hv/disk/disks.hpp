// Takes each disk request from its mediator through the clients and back.
#pragma once

#include "hv/base/spinlock.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/disk/request.hpp"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

namespace uw::disk {

// The order in which clients see a request.
enum class Stage : u8 { record, probe, schedule, inspect, trust, redirect, count };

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
        count_clients();
    }
    void leave(Stage stage) {
        clients_[static_cast<size_t>(stage)] = nullptr;
        count_clients();
    }
    void redirect_by(Redirector& redirector) {
        clients_.back() = &redirector;
        count_clients();
    }
    void release(Request& request, Verdict verdict);
    void poll_by(Ticks time);

    // The first goes to the disk itself. The second gives what the guest would read.
    void submit(OwnRequest& request) { devices_[request.device].mediator->submit(request); }
    void read_as_guest(OwnRequest& request);

    u32 device_count() const { return devices_.size(); }
    UwDisk place_of(u32 device) const { return devices_[device].place; }
    std::optional<u32> device_at(UwDisk place) const;
    bool is_mediated(u32 pci_function) const;
    std::span<Mediator* const> mediators() const { return {mediators_.begin(), mediators_.size()}; }

    // What keeps clients from seeing the truth on this machine, since their silence must not pass
    // for calm. It is given once, after the first has joined, and is empty otherwise.
    std::string_view take_warning(u64 end_of_ram);

    // For mediators. Each gets its first device number and slot, unless they have run out.
    struct Numbers {
        u32 device;
        size_t slot;
    };
    std::optional<Numbers> add(Mediator& mediator, Numbers counts, UwDisk first);

    // The same in parts, for mediators that share their slots. The numbers must not have run out.
    u32 add_device(Mediator& mediator, UwDisk place);
    size_t take_slots(size_t count) { return std::exchange(next_.slot, next_.slot + count); }
    size_t devices_left() const { return max_devices - devices_.size(); }
    void note_unmediated() { has_unmediated_ = true; }

    // An own request that is at a device counts as one, since it may outlast its client.
    bool has_clients() const { return has_clients_; }
    void note_own_request(bool is_at_device) {
        own_requests_ += is_at_device ? 1 : -1;
        count_clients();
    }

    void submit(Request& request);
    void submit_piece(Request& piece);
    void end(CpuId cpu, Request& request, bool succeeded);
    bool admit_dma(CpuId cpu, std::span<const Range> memory) const {
        return redirector() == nullptr || redirector()->admit_dma(cpu, memory);
    }

    void look();

private:
    struct Device {
        Mediator* mediator;
        UwDisk place;
    };

    Redirector* redirector() const { return static_cast<Redirector*>(clients_.back()); }
    void count_clients() {
        has_clients_ = own_requests_ != 0 || std::ranges::any_of(clients_, std::identity{});
    }

    Alarm alarm_;
    std::atomic<Ticks> poll_due_{never};
    Numbers next_{};
    int own_requests_ = 0;
    bool has_clients_ = false;
    bool has_had_client_ = false;
    bool has_unmediated_ = false;
    bool has_warned_ = false;
    std::array<Client*, static_cast<size_t>(Stage::count)> clients_{};
    StaticVector<Mediator*, max_devices> mediators_;
    StaticVector<Device, max_devices> devices_;
};

} // namespace uw::disk
