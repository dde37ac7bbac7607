// Gathers promotions and evictions of pages that follow each other on the disk into single events.
// Those of one page keep their order.
#pragma once

#include "eventlog/events.hpp"
#include "hv/base/static_vector.hpp"
#include "introspect/cache/place.hpp"

#include <variant>

namespace uw::cache {

using Cause = eventlog::CacheEvict::Cause;
using Promotion = eventlog::CachePromote::Op;

class Runs {
public:
    // Bounds how far an event can be out of order, which blurs a miss-ratio curve.
    static constexpr u32 longest = 256;

    using Kind = std::variant<Promotion, Cause>;

    struct Run {
        Place first;
        u32 pages;
        Kind kind;
    };

    class Sink {
    public:
        virtual void take(CpuId cpu, const Run& run) = 0;

    protected:
        ~Sink() = default;
    };

    explicit Runs(Sink& sink) : sink_(sink) {}

    void add(CpuId cpu, Place place, Kind kind);
    void flush(CpuId cpu);

private:
    void close(CpuId cpu, Run& run);

    Sink& sink_;
    StaticVector<Run, 6> open_; // The oldest first.
};

} // namespace uw::cache
