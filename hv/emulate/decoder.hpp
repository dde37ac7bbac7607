// Decodes the instruction that the guest is at, from the bytes that the guest itself can read.
#pragma once

#include "hv/cpu/vcpu.hpp"

#include <Zydis/DecoderTypes.h>

namespace uw {

using Decoded = ZydisDecodedInstruction;

// False if the bytes hold no whole instruction. `bits` is that of the mode: 16, 32 or 64.
[[nodiscard]] bool decode(std::span<const u8> code, unsigned bits, Decoded& decoded);

// False, too, for code outside RAM or under 32-bit paging. Another CPU may have changed the bytes
// since the processor fetched them, so the result is only as good as the guest's word.
[[nodiscard]] bool decode_next(const GuestMemory& memory, const Vcpu& vcpu, Decoded& decoded);

// The registers that the two fields of its ModRM byte name, as the host's orders number them.
inline orders::Register reg_field(const Decoded& decoded) {
    return static_cast<orders::Register>(decoded.raw.rex.R << 3 | decoded.raw.modrm.reg);
}

inline orders::Register rm_field(const Decoded& decoded) {
    return static_cast<orders::Register>(decoded.raw.rex.B << 3 | decoded.raw.modrm.rm);
}

} // namespace uw
