// The seam between disk controllers and services. A mediator for each kind of controller makes
// requests from its own checked copy of the guest's commands, and services see nothing else.
#pragma once

#include "hv/base/address.hpp"

#include <span>

namespace uw::disk {

inline constexpr u64 sector_size = 512;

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
};

class Mediator;

struct Request {
    u32 device = 0; // The same from boot to boot, for as long as the hardware stays as it is.
    Op op = Op::other;
    u8 command = 0; // In the controller's own terms.
    u64 sector = 0;
    u32 sectors = 0;

    // Guest RAM of just that size. Empty if the guest's CPU moves the data itself.
    std::span<const Range> memory;

    CpuId cpu = 0;
    Ticks issued = 0;

    // Below `Disks::max_requests`, and no other request has it meanwhile.
    size_t slot = 0;

    // The rest is for Disks.
    Mediator* mediator = nullptr;
    size_t next_stage = 0;
    u32 seen_by = 0;
};

// A read of the hypervisor's own, of at most 128 sectors.
struct OwnRead {
    class Reader {
    public:
        virtual void own_read_ended(bool succeeded) = 0;

    protected:
        ~Reader() = default;
    };

    u64 sector = 0;
    std::span<u8> buffer;
    Reader* reader = nullptr;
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

class Mediator {
public:
    virtual void carry_out(Request& request, Verdict verdict) = 0;
    virtual void read(const Request& held, const OwnRead& own) = 0;
    virtual void poll() = 0;

    // The address below which the controller can move data.
    virtual u64 reach() const = 0;

protected:
    ~Mediator() = default;
};

} // namespace uw::disk
