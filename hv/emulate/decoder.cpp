#include "hv/emulate/decoder.hpp"

#include <Zydis/Decoder.h>

namespace uw {

bool decode(std::span<const u8> code, unsigned bits, Decoded& decoded) {
    ZydisDecoder decoder;
    if (bits == 64) {
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    } else if (bits == 32) {
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
    } else {
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);
    }
    return ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &decoded) ==
           ZYAN_STATUS_SUCCESS;
}

// A short instruction may be the last before a hole.
bool decode_next(const GuestMemory& memory, const Vcpu& vcpu, Decoded& decoded) {
    const Instruction next = vcpu.next_instruction();
    std::array<u8, ZYDIS_MAX_INSTRUCTION_LENGTH> code{};
    size_t known = 0;
    for_each_page(next.address, code.size(), [&](Virtual address, size_t done, size_t size) {
        const bool is_there = memory.read(vcpu.paging(), address, {&code[done], size}, false);
        known += is_there ? size : 0;
        return is_there;
    });
    return decode({code.data(), known}, next.bits, decoded);
}

} // namespace uw
