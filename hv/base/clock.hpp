// Converts between the time-stamp counter and real units.
#pragma once

#include "hv/base/now.hpp"

namespace uw {

class Clock {
public:
    Clock(u64 hz, Ticks origin) : hz_(hz), origin_(origin), scale_((nano << scale_shift) / hz) {}

    Ticks seconds(u64 count) const { return count * hz_; }
    Ticks milliseconds(u64 count) const { return count * hz_ / milli; }
    Ticks microseconds(u64 count) const { return count * hz_ / micro; }

    u64 to_nanoseconds(Ticks duration) const {
        return static_cast<u64>((static_cast<__uint128_t>(duration) * scale_) >> scale_shift);
    }

    // Another CPU's counter may lag the one that gave the origin by a little.
    Ticks since_boot(Ticks time) const { return time > origin_ ? time - origin_ : 0; }

private:
    static constexpr u64 milli = 1'000;
    static constexpr u64 micro = 1'000'000;
    static constexpr u64 nano = 1'000'000'000;
    static constexpr unsigned scale_shift = 34; // The most that leaves 10^9 within 64 bits.

    u64 hz_;
    Ticks origin_;
    u64 scale_; // Nanoseconds a tick, in fixed point.
};

} // namespace uw
