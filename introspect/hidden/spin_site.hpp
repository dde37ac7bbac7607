// A place in user code where a jump to itself can stand in for an instruction.
//
// A thread that spins there is always at the start of that instruction, and has changed nothing. So
// the jump can be taken away at any moment, even while the thread is not running.
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw::hidden {

inline constexpr std::array<u8, 2> jump_to_itself{0xeb, 0xfe};

class SpinSite {
public:
    // Empty unless the jump would cover this instruction alone.
    static std::optional<SpinSite> at(const GuestMemory& memory, Paging paging,
                                      Instruction instruction);

    // Whether the address still leads to the same instruction in the same frame.
    bool is_intact(const GuestMemory& memory, Paging paging) const;

    Virtual address() const { return address_; }
    Physical place() const { return place_; }

private:
    static constexpr size_t longest_instruction = 15;
    using Code = std::array<u8, longest_instruction>;

    Virtual address_;
    Physical place_;
    Code code_{};
    size_t length_ = 0;
};

} // namespace uw::hidden
