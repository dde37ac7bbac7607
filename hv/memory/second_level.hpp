// What the owner of the second-level tables needs from the processor and from the other CPUs.
#pragma once

#include "hv/memory/access.hpp"
#include "hv/memory/mtrrs.hpp"
#include "hv/memory/page_table.hpp"

namespace uw {

// How a vendor spells a leaf entry. Bits 11 and 52 to 62 must be left to software.
class SecondLevelFormat {
public:
    virtual TableShape shape() const = 0;

    // The largest part of `wanted` that an entry can express. No processor can allow writing
    // without reading, and only some can allow execution without it.
    virtual Access expressible(Access wanted) const = 0;

    // Whether the processor needs leave to write to each of the guest's page tables that it reads.
    virtual bool walks_are_writes() const { return false; }

    virtual u64 with_access(u64 bits, Access allowed) const = 0;
    virtual u64 with_type(u64 bits, MemoryType type) const = 0;

protected:
    ~SecondLevelFormat() = default;
};

class Invalidator {
public:
    // When this returns, no CPU will run another guest instruction with a second-level translation
    // that it cached before the call, or on a view that it made before the call.
    virtual void invalidate_all_cpus() = 0;

protected:
    ~Invalidator() = default;
};

} // namespace uw
