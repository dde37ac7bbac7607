// A service that keeps what hooks ask for with the operation `consult`.
#pragma once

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

} // namespace uw::probes
