// The guest's registers that stay in the processor through an exit, since the hypervisor has no use
// for them: vector and debug registers, CR2, and most MSRs.
#pragma once

#include "hv/base/types.hpp"

#include <array>
#include <span>

namespace uw {

class DirectRegisters {
public:
    // Of the area for vector registers. It is 0 if the processor has no XSAVE.
    static size_t area_size();

    // The area starts out as zeros, and is aligned to 64 bytes.
    void use(std::span<u8> area) { area_ = area; }

    // On the CPU itself.
    void save();
    void restore() const;

private:
    std::span<u8> area_;
    u64 xcr0_ = 0;
    u64 cr2_ = 0;
    std::array<u64, 4> breakpoints_{};
    u64 dr6_ = 0;
    u64 msrs_present_ = 0;
    std::array<u64, 64> msrs_{};
};

} // namespace uw
