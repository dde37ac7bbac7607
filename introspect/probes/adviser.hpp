// A service that keeps what hooks ask for with the operation `consult`.
#pragma once

#include "hv/base/static_vector.hpp"
#include "introspect/probes/values.hpp"

namespace uw {
class Cpu;
} // namespace uw

namespace uw::probes {

class Adviser {
public:
    // It is called on the CPU of the hit, with no lock held. Empty is missing.
    virtual std::optional<u64> advise(Cpu& cpu, orders::Query query, u64 a, u64 b,
                                      Values& values) = 0;

protected:
    ~Adviser() = default;
};

// Each query is one adviser's. The list changes only while no CPU runs the guest.
class Advisers {
public:
    void add(Adviser& adviser) { all_.push_back(&adviser); }
    void remove(Adviser& adviser) {
        all_.erase_if([&](const Adviser* each) { return each == &adviser; });
    }

    std::optional<u64> advise(Cpu& cpu, orders::Query query, u64 a, u64 b, Values& values) const {
        for (Adviser* each : all_) {
            if (const auto answer = each->advise(cpu, query, a, b, values)) {
                return answer;
            }
        }
        return std::nullopt;
    }

private:
    StaticVector<Adviser*, 2> all_;
};

} // namespace uw::probes
