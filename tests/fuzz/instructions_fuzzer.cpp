// An emulated access to a device changes one register at most, and passes just its instruction.
// An emulated store has no prefix but REX.W, and goes to a base plus a scaled index.
#include "hv/emulate/word_store.hpp"
#include "tests/fuzz/playground.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    const unsigned bits = input.PickValueInArray({16, 32, 64});
    const u64 value = input.ConsumeIntegral<u64>();
    const Bytes code = input.ConsumeRemainingBytes<u8>();
    Decoded decoded;
    const auto move = decode(code, bits, decoded) ? MemoryInstruction::from(decoded) : std::nullopt;
    if (!move) {
        return;
    }
    Vcpu& vcpu = *machine().cpu(1).vcpu;
    check(vcpu.write_register(orders::Register::rip, 0));
    check(vcpu.write_register(orders::Register::rsp, ~value));
    vcpu.registers().values.fill(~value);
    if (const auto store = WordStore::from(decoded)) {
        check(bits == 64 && (code[0] & 0xf8) == 0x48 && decoded.address_width == 64);
        const u64 registers = store->target(vcpu).value - decoded.raw.disp.value;
        check(std::ranges::count(std::array{1, 2, 3, 5, 9}, registers,
                                 [&](u64 times) { return times * ~value; }) != 0);
    }
    check(std::has_single_bit(move->size()) && move->size() <= bits / 8 + (bits == 16 ? 2 : 0));
    check(std::bit_width(move->value_written(vcpu)) <= u64{8} * move->size());

    move->finish(vcpu, value);
    const auto kept = std::ranges::count(vcpu.registers().values, ~value);
    check(kept >= std::ssize(vcpu.registers().values) - (move->reads() ? 1 : 0));
    check(vcpu.instruction_pointer().value == decoded.length && decoded.length <= code.size());
}

} // namespace uw::model
