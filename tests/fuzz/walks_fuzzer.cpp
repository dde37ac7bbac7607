// Both page walkers agree with a plain one, written from the Intel SDM, volume 3, section 5.5.
#include "hv/memory/virtual_reader.hpp"
#include "tests/fuzz/playground.hpp"

namespace uw::model {
namespace {

bool is_guests(u64 address) {
    return ram.contains(address) && !reserved.contains(address);
}

std::optional<u64> walk(Paging paging, u64 address) {
    constexpr u64 frame = 0x000f'ffff'ffff'f000;
    const auto upper_bits = static_cast<std::int64_t>(address) >> (11 + 9 * paging.levels());
    u64 table = upper_bits == 0 || upper_bits == -1 ? paging.root.value : 0;
    for (unsigned level = paging.levels(); level != 0 && is_guests(table); --level) {
        const u64 span = bit(3 + 9 * level);
        const u64 entry = word_at(table + 8 * (address / span % 512));
        const bool is_large = level > 1 && (entry & 0x80) != 0;
        if ((entry & 1) == 0 || (is_large && level > 3)) {
            break;
        }
        if (level == 1 || is_large) {
            return (entry & frame & -span) + address % span;
        }
        table = entry & frame;
    }
    return std::nullopt;
}

} // namespace

void fuzz(FuzzedDataProvider& input) {
    const Paging paging = scatter(input);
    const GuestMemory& memory = machine().memory;
    VirtualReader reader(memory, paging);
    while (input.remaining_bytes() != 0) {
        const u64 address = any_address(input);
        const auto expected = walk(paging, address);
        const Translation found = memory.translate(paging, {address});
        check(expected == (found ? std::optional{found.address.value} : std::nullopt));

        const auto [value, is_present] = reader.load<u8>(address);
        check(is_present == is_guests(expected.value_or(0)));
        check(!is_present || value == *pointer_to<u8>(found.address.value));

        Bytes one(input.ConsumeIntegral<u8>());
        Bytes other = one;
        const bool is_read = memory.read(paging, {address}, one, false);
        check(is_read == reader.read(address, other) && (!is_read || one == other));
    }
}

} // namespace uw::model
