// A kernel does what we emulate from a few places, and decoding costs more than the rest of the
// exit.
#pragma once

#include "hv/emulate/decoder.hpp"

namespace uw {

// `Kind::from(decoded)` is empty for an instruction of another kind.
template <class Kind>
class InstructionCache {
public:
    // The one that the guest is at. Its bytes are read each time.
    std::optional<Kind> next(const GuestMemory& memory, const Vcpu& vcpu) {
        const Instruction at = vcpu.next_instruction();
        const Translation place = at.address.offset() + sizeof(Code) <= page_size
                                      ? memory.translate(vcpu.paging(), at.address)
                                      : Translation{};
        const auto code = place ? memory.load<Code>(place.address) : std::nullopt;
        if (!code) {
            return decode_at_edge(memory, vcpu);
        }
        const Locked locked(lock_);
        Known& known = known_[at.address.value * golden_ratio >> (64 - index_bits)];
        if (known.code != *code || known.bits != at.bits) {
            known = {*code, at.bits,
                     decode_bytes({reinterpret_cast<const u8*>(&*code), sizeof *code}, at.bits)};
        }
        return known.instruction;
    }

private:
    static constexpr unsigned index_bits = 6;

    struct Code {
        u64 first;
        u64 second;

        bool operator==(const Code&) const = default;
    };

    struct Known {
        Code code{};
        unsigned bits = 0;
        std::optional<Kind> instruction;
    };

    [[gnu::noinline]] static std::optional<Kind> decode_bytes(std::span<const u8> code,
                                                              unsigned bits) {
        Decoded decoded;
        return decode(code, bits, decoded) ? Kind::from(decoded) : std::nullopt;
    }

    [[gnu::noinline]] static std::optional<Kind> decode_at_edge(const GuestMemory& memory,
                                                                const Vcpu& vcpu) {
        Decoded decoded;
        return decode_next(memory, vcpu, decoded) ? Kind::from(decoded) : std::nullopt;
    }

    Spinlock lock_;
    std::array<Known, bit(index_bits)> known_{};
};

} // namespace uw
