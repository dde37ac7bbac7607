// The seam between the mediator of a memory-mapped controller and the machine. All calls in both
// directions are made under the lock of Disks, and registers have 32 bits.
#pragma once

#include "hv/base/address.hpp"

namespace uw::disk {

// The real controller.
class Hardware {
public:
    // The guest can take a controller off the bus. It then reads as this, and writes are lost.
    static constexpr u32 absent = ~u32{0};

    virtual bool is_present() const = 0;
    virtual u32 read(u32 offset) = 0;
    virtual void write(u32 offset, u32 value) = 0;

    // Has `Controller::before_access` called for a page of RAM. False if memory ran out.
    virtual bool watch(Physical page) = 0;
    virtual void unwatch(Physical page) = 0;

protected:
    ~Hardware() = default;
};

// The one that the guest sees.
class Controller {
public:
    virtual u32 read(u32 offset) = 0;
    virtual void write(u32 offset, u32 value) = 0;
    virtual void before_access(Physical /*page*/) {}

    // The guest has written to its PCI configuration, which may have reset it.
    virtual void reconfigured() = 0;

protected:
    ~Controller() = default;
};

// For a register of 64 bits, either half of which has this offset.
constexpr u32 half_of(u64 value, u32 offset) {
    return value >> (8 * (offset & 4));
}

constexpr void set_half(u64& value, u32 offset, u32 half) {
    const BitField field{8 * (offset & 4), 32};
    value = (value & ~field.mask()) | field.place(half);
}

// Keeps the compiler from moving an access to shared memory across it. The processor does not.
inline void order_accesses() {
    asm volatile("" : : : "memory");
}

} // namespace uw::disk
