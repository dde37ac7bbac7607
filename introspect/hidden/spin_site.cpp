#include "introspect/hidden/spin_site.hpp"

#include "hv/emulate/decoder.hpp"

namespace uw::hidden {
namespace {

// Some libraries jump over this prefix, into the middle of the instruction, while they have one
// thread only.
constexpr u8 lock_prefix = 0xf0;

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
    Decoded decoded;
    site.length_ = decode(code, instruction.bits, decoded) ? decoded.length : 0;
    return site.length_ >= jump_to_itself.size() ? std::optional{site} : std::nullopt;
}

bool SpinSite::is_intact(const GuestMemory& memory, Paging paging) const {
    const Translation found = memory.translate(paging, address_);
    Code now{};
    return found && found.address == place_ && memory.read(place_, {now.data(), length_}) &&
           std::equal(now.begin(), now.begin() + length_, code_.begin());
}

} // namespace uw::hidden
