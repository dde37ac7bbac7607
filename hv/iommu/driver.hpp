// What differs between Intel's IOMMU and AMD's.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/iommu/description.hpp"
#include "hv/iommu/domain.hpp"

namespace uw::iommu {

struct Abilities {
    bool is_in_use; // By the firmware.
    bool is_usable;
    x86::Level levels; // Of the tables that it walks.
    x86::Level largest_page;
    u64 register_size;
};

// Which tables each device goes through.
struct Assignment {
    // The units tag what they cache with these.
    static constexpr u64 common_id = 1;
    static constexpr u64 mediated_id = 2;
    static constexpr u64 card_id = 3;

    struct Exception {
        u16 requester;
        const x86::Table* tables;
        u64 id;
    };

    const x86::Table& common;
    std::span<const Exception> exceptions;
    x86::Level levels;
};

// Both kinds of unit take commands, and give events, of 16 bytes.
struct Message {
    u64 low;
    u64 high;
};

struct Rings {
    static constexpr unsigned log_of_length = 8;
    using Ring = std::array<Message, bit(log_of_length)>;

    alignas(page_size) Ring commands;
    alignas(page_size) Ring events;
    std::atomic<u64> done; // The unit writes this after the commands.
};

struct Fault {
    u16 requester;
    u64 address;
};
using Faults = StaticVector<Fault, 8>;

class Driver {
public:
    virtual const EntryFormat& format() const = 0;
    virtual Abilities examine(const Unit& unit) const = 0;

    // The directory leads from a requester to its tables. Its address is 0 if the pool ran out.
    virtual u64 directory_pages(size_t exceptions) const = 0;
    virtual u64 make_directory(PagePool& pool, const Assignment& assignment) const = 0;

    // False if the unit has not answered by the deadline.
    virtual bool start(const Unit& unit, u64 directory, Rings& rings, Ticks deadline) const = 0;

    // Clears all that the unit has recorded, and returns the first few.
    virtual Faults take_faults(const Unit& unit, const Rings& rings) const = 0;

protected:
    ~Driver() = default;
};

const Driver& vtd();
const Driver& amd_vi();

// A register of a unit. It is mapped one to one, by the firmware and later by the hypervisor.
template <class T>
struct Register {
    u64 offset;

    T read(const Unit& unit) const {
        return *pointer_to<volatile T>(unit.registers.start + offset);
    }
    void write(const Unit& unit, T value) const {
        std::atomic_signal_fence(std::memory_order_seq_cst); // It may point the unit at memory.
        *pointer_to<volatile T>(unit.registers.start + offset) = value;
    }
};

template <class Done>
bool wait_until(Ticks deadline, Done done) {
    while (!done() && now() < deadline) {
        relax();
    }
    return done();
}

} // namespace uw::iommu
