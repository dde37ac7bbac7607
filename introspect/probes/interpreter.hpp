// Runs one round of a program.
#pragma once

#include "introspect/probes/program.hpp"
#include "introspect/probes/values.hpp"

namespace uw::probes {

// What a program runs for.
class Occasion {
public:
    virtual u64 read(orders::Register name) = 0;

    // For the operations from `get_detail` on, with the values of `a` and `b`. Empty is missing.
    virtual std::optional<u64> perform(const Program::Instruction&, u64 /*a*/, u64 /*b*/) {
        return std::nullopt;
    }

protected:
    ~Occasion() = default;
};

// Returns variable 0, unless it is missing. With no `occasion`, all that it would give is missing.
std::optional<u64> run(const Program& program, VirtualReader& memory, Occasion* occasion,
                       u64 argument, Values& values);

} // namespace uw::probes
