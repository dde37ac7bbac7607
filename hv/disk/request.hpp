// The seam between disk controllers and services. A mediator for each kind of controller makes
// requests from its own checked copy of the guest's commands, and services see nothing else.
#pragma once

#include "hv/base/address.hpp"
#include "hv/boot.h"

#include <array>
#include <span>

namespace uw::disk {

inline constexpr u64 sector_size = 512;
inline constexpr u64 sectors_a_page = page_size / sector_size;

enum class Op : u8 {
    read,
    write,
    flush,
    other, // It may change the disk, in a way that the mediator does not know.
};

enum class Verdict : u8 {
    pass,     // To the next client, and in the end to the disk. A changed `sector` redirects it.
    hold,     // Until the client calls `Disks::release`.
    fail,     // The guest gets a device error.
    complete, // The client has moved the data itself. A request with no `memory` fails instead.

    // From the last stage, for a read or write with no `memory`. The mediator moves the data
    // through a buffer, and submits each piece to that stage alone, which must complete or fail it.
    in_pieces,
};

class Mediator;

struct Request {
    u32 device = 0; // The same from boot to boot, for as long as the hardware stays as it is.
    Op op = Op::other;
    u8 command = 0; // In the controller's own terms.
    u64 sector = 0;
    u32 sectors = 0;

    // Guest RAM of just that size. Empty if the guest's CPU moves the data itself, or there is
    // none.
    std::span<const Range> memory;
    bool is_blank = false; // A write with no data: it discards its sectors, or zeroes them.

    CpuId cpu = 0;
    Ticks issued = 0;

    // Below `Disks::max_requests`, and no other request has it meanwhile.
    size_t slot = 0;

    bool is_piece = false; // Its `memory` is the mediator's, and its end is not reported.

    // The rest is for Disks.
    Mediator* mediator = nullptr;
    size_t next_stage = 0;
    u32 seen_by = 0;
};

// A request of the hypervisor's own. It runs between two of the guest's, who notices only a delay.
struct OwnRequest {
    enum class Kind : u8 {
        read, // This and a write move 128 sectors at most.
        write,
        flush,
        measure, // Puts the size of the disk into `sector`. It needs a buffer of one sector.
    };

    class Owner {
    public:
        // Once for each request, and never from within the call that submitted it.
        virtual void own_request_ended(bool succeeded) = 0;

    protected:
        ~Owner() = default;
    };

    Kind kind = Kind::read;
    u32 device = 0;
    u64 sector = 0;
    std::span<u8> buffer;
    Owner* owner = nullptr;
    OwnRequest* next = nullptr; // For whoever has it in a queue.

    void append_to(OwnRequest*& first) {
        OwnRequest** link = &first;
        while (*link != nullptr) {
            link = &(*link)->next;
        }
        next = nullptr;
        *link = this;
    }
};

// All calls in both directions are made under the lock of Disks.
class Client {
public:
    virtual Verdict submitted(Request& request) = 0;

    // Before the guest learns of it. A reset ends a request even while it is held.
    virtual void ended(CpuId cpu, const Request& request, bool succeeded) = 0;

    // Someone's `Disks::poll_by` is due. Ask again if it was not this client's.
    virtual void poll() {}

protected:
    ~Client() = default;
};

// The client of the last stage, which decides where data really lies.
class Redirector : public Client {
public:
    // Serves an own read with what the guest would get.
    virtual void read_as_guest(OwnRequest& request) = 0;

    // A device may write this memory for a command that is no request. False keeps it from that.
    virtual bool admit_dma(CpuId cpu, std::span<const Range> memory) = 0;

protected:
    ~Redirector() = default;
};

class Mediator {
public:
    virtual void carry_out(Request& request, Verdict verdict) = 0;
    virtual void submit(OwnRequest& request) = 0;
    virtual void poll() = 0;

    // The address below which the controller can move data.
    virtual u64 reach() const = 0;

    // The rest is for a paused guest.

    // Whether an own request could start, with no more help from the guest.
    virtual bool is_available() = 0;

    // No command is in flight, though a request may be held that no client has begun to serve.
    virtual bool is_quiet() = 0;

    // Ends the guest's commands, in whatever way it takes. Call it until it returns true.
    virtual bool settle() = 0;

    // When quiet, and when settled. A request that was held is submitted anew.
    static constexpr size_t most_moments = 8;
    virtual void save(size_t moment) = 0;
    virtual void restore(size_t moment) = 0;

protected:
    ~Mediator() = default;
};

} // namespace uw::disk
