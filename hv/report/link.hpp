// The byte link to the host. It is polled, since interrupts belong to the guest.
#pragma once

#include "hv/base/types.hpp"

#include <span>

namespace uw {

class Link {
public:
    // How many bytes `send` may be offered now.
    virtual size_t room() = 0;

    // Returns how many it took, which is fewer only if the link has stalled meanwhile.
    virtual size_t send(std::span<const u8> bytes) = 0;

    // Has everything left the machine?
    virtual bool idle() = 0;

    struct Received {
        size_t size;
        bool overrun; // Bytes were lost since the last call.
    };

    // Until this is first called, the link leaves what arrives unread.
    virtual Received receive(std::span<u8> out) = 0;

    virtual Ticks time_to_send(size_t bytes) const = 0;

protected:
    ~Link() = default;
};

} // namespace uw
