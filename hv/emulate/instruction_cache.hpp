// A kernel does what we emulate from a few places, and decoding costs more than the rest of the
// exit.
#pragma once

#include "hv/base/bytes.hpp"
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
        Ways& ways = known_[at.address.value * golden_ratio >> (64 - index_bits)];
        for (const Known& known : ways) {
            if (known.code == *code && known.bits == at.bits) {
                return known.instruction;
            }
        }
        return learn(ways, *code, at.bits);
    }

private:
    static constexpr unsigned index_bits = 5;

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

    // With one, two places that KASLR gave the same index would evict each other for a whole boot.
    using Ways = std::array<Known, 4>;

    [[gnu::noinline]] static std::optional<Kind> learn(Ways& ways, Code code, unsigned bits) {
        Decoded decoded;
        const bool is_whole = decode(bytes_in(code), bits, decoded);
        std::shift_right(ways.begin(), ways.end(), 1);
        ways[0] = {code, bits, is_whole ? Kind::from(decoded) : std::nullopt};
        return ways[0].instruction;
    }

    [[gnu::noinline]] static std::optional<Kind> decode_at_edge(const GuestMemory& memory,
                                                                const Vcpu& vcpu) {
        Decoded decoded;
        return decode_next(memory, vcpu, decoded) ? Kind::from(decoded) : std::nullopt;
    }

    Spinlock lock_;
    std::array<Ways, bit(index_bits)> known_{};
};

} // namespace uw
