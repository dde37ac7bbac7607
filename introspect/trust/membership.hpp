// What is known of an address space that is trusted, was so, or may become so.
#pragma once

#include "hv/base/address.hpp"

#include <optional>

namespace uw::trust {

struct Member {
    enum class State : u8 {
        checking, // It has yet to run its first instruction.
        trusted,
        ended, // Its memory stays shielded.
    };

    bool is_trusted() const { return state == State::trusted; }

    Physical root;
    u64 space = 0; // 0 for a child that has yet to run.
    u64 pid = 0;
    Virtual header;
    u32 checked = 0;
    u8 program = 0;
    State state = State::checking;
};

// Who runs on a CPU.
class Membership {
public:
    virtual std::optional<Member> trusted_on(CpuId cpu) = 0;
    virtual u64 space_on(CpuId cpu) = 0;

protected:
    ~Membership() = default;
};

} // namespace uw::trust
