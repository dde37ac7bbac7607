#include "introspect/hidden/spin_site.hpp"

#include <Zydis/Decoder.h>

namespace uw::hidden {
namespace {

// Some libraries jump over this prefix, into the middle of the instruction, while they have one
// thread only.
constexpr u8 lock_prefix = 0xf0;

// Zero if the code holds no whole instruction.
size_t length_of_first(std::span<const u8> code, unsigned bits) {
    const bool is_long = bits == 64;
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    ZydisDecoderInit(&decoder,
                     is_long ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LONG_COMPAT_32,
                     is_long ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
    return ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &decoded) ==
                   ZYAN_STATUS_SUCCESS
               ? decoded.length
               : 0;
}

} // namespace

std::optional<SpinSite> SpinSite::at(const GuestMemory& memory, Paging paging,
                                     Instruction instruction) {
    const Translation found = memory.translate(paging, instruction.address);
    if (!found || !found.user || instruction.bits < 32) {
        return std::nullopt;
    }
    SpinSite site;
    site.address_ = instruction.address;
    site.place_ = found.address;
    const auto code = std::span{site.code_}.first(
        std::min(longest_instruction, page_size - site.place_.offset()));
    if (!memory.read(site.place_, code) || code[0] == lock_prefix) {
        return std::nullopt;
    }
    site.length_ = length_of_first(code, instruction.bits);
    return site.length_ >= jump_to_itself.size() ? std::optional{site} : std::nullopt;
}

bool SpinSite::is_intact(const GuestMemory& memory, Paging paging) const {
    const Translation found = memory.translate(paging, address_);
    Code now{};
    return found && found.address == place_ && memory.read(place_, {now.data(), length_}) &&
           std::equal(now.begin(), now.begin() + length_, code_.begin());
}

} // namespace uw::hidden
