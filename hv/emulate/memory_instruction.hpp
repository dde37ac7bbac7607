// The instructions with which drivers reach a device's registers: MOV, MOVZX, MOVSX and XCHG.
#pragma once

#include "hv/emulate/decoder.hpp"

namespace uw {

class MemoryInstruction {
public:
    // Empty for any other instruction.
    static std::optional<MemoryInstruction> from(const Decoded& decoded);

    u8 size() const { return size_; } // Of the access, in bytes.
    bool reads() const { return intersects(access_, Access::read); }
    bool writes() const { return intersects(access_, Access::write); }

    u64 value_written(const Vcpu& vcpu) const;

    // Puts what was read in its register, and goes on to the next instruction.
    void finish(Vcpu& vcpu, u64 value_read) const;

private:
    Access access_ = Access::none;
    u8 length_ = 0;
    u8 size_ = 0;
    orders::Register register_ = orders::Register::rax;
    u8 register_size_ = 0;
    u8 register_shift_ = 0; // 8 for AH and its kin.
    bool extends_sign_ = false;
    bool is_immediate_ = false;
    u64 immediate_ = 0;
};

} // namespace uw
