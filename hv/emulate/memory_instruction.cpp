#include "hv/emulate/memory_instruction.hpp"

namespace uw {
namespace {

using orders::Register;

enum class Operand : u8 { named, accumulator, immediate, zero_extended, sign_extended };

// Intel SDM volume 2, appendix A.
struct Form {
    ZydisOpcodeMap map;
    u8 opcode;
    Access access;
    Operand other;
    u8 size; // In memory, or 0 for the instruction's operand size.
};

constexpr auto plain = ZYDIS_OPCODE_MAP_DEFAULT;
constexpr auto escaped = ZYDIS_OPCODE_MAP_0F;

constexpr auto forms = std::to_array<Form>({
    {plain, 0x89, Access::write, Operand::named, 0},
    {plain, 0x8b, Access::read, Operand::named, 0},
    {plain, 0x88, Access::write, Operand::named, 1},
    {plain, 0x8a, Access::read, Operand::named, 1},
    {plain, 0xc7, Access::write, Operand::immediate, 0},
    {plain, 0xc6, Access::write, Operand::immediate, 1},
    {plain, 0xa0, Access::read, Operand::accumulator, 1},
    {plain, 0xa1, Access::read, Operand::accumulator, 0},
    {plain, 0xa2, Access::write, Operand::accumulator, 1},
    {plain, 0xa3, Access::write, Operand::accumulator, 0},
    {plain, 0x86, Access::read | Access::write, Operand::named, 1},
    {plain, 0x87, Access::read | Access::write, Operand::named, 0},
    {escaped, 0xb6, Access::read, Operand::zero_extended, 1},
    {escaped, 0xb7, Access::read, Operand::zero_extended, 2},
    {escaped, 0xbe, Access::read, Operand::sign_extended, 1},
    {escaped, 0xbf, Access::read, Operand::sign_extended, 2},
    {escaped, 0xc3, Access::write, Operand::named, 0},
});

u64 mask_of(u8 size) {
    return ~u64{0} >> (64 - 8 * size);
}

u64 with_sign(u64 value, u8 size) {
    const u64 sign = bit(8 * size - 1);
    return ((value & mask_of(size)) ^ sign) - sign;
}

} // namespace

std::optional<MemoryInstruction> MemoryInstruction::from(const Decoded& decoded) {
    const Form* form = std::ranges::find_if(forms, [&](const Form& each) {
        return each.opcode == decoded.opcode && each.map == decoded.opcode_map;
    });
    if (form == forms.end() || decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) {
        return std::nullopt;
    }
    MemoryInstruction move;
    const u8 operand_size = decoded.operand_width / 8;
    move.access_ = form->access;
    move.length_ = decoded.length;
    move.size_ = form->size != 0 ? form->size : operand_size;
    move.register_size_ = form->other >= Operand::zero_extended ? operand_size : move.size_;
    move.extends_sign_ = form->other == Operand::sign_extended;
    move.is_immediate_ = form->other == Operand::immediate;
    move.immediate_ = with_sign(decoded.raw.imm[0].value.u, std::min<u8>(move.size_, sizeof(u32)));
    move.register_ = form->other == Operand::accumulator ? Register::rax : reg_field(decoded);
    if (move.register_size_ == 1 && move.register_ >= Register::rsp &&
        (decoded.attributes & ZYDIS_ATTRIB_HAS_REX) == 0) {
        move.register_ = static_cast<Register>(static_cast<u8>(move.register_) % 4);
        move.register_shift_ = 8;
    }
    return move;
}

u64 MemoryInstruction::value_written(const Vcpu& vcpu) const {
    return (is_immediate_ ? immediate_ : vcpu.read_register(register_) >> register_shift_) &
           mask_of(size_);
}

// Writing 8 or 16 bits of a register keeps the rest, but writing 32 clears it.
void MemoryInstruction::finish(Vcpu& vcpu, u64 value_read) const {
    if (reads()) {
        const u64 value =
            extends_sign_ ? with_sign(value_read, size_) : value_read & mask_of(size_);
        const u64 part = mask_of(register_size_) << register_shift_;
        const u64 kept = register_size_ < sizeof(u32) ? vcpu.read_register(register_) & ~part : 0;
        static_cast<void>(
            vcpu.write_register(register_, kept | ((value << register_shift_) & part)));
    }
    vcpu.skip_bytes(length_);
}

} // namespace uw
