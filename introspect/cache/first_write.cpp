#include "introspect/cache/first_write.hpp"

namespace uw::cache {
namespace {

using orders::Register;

// Kernels clear and copy pages with these alone, on processors that have quick string instructions.
struct StringInstruction {
    u32 code;
    u8 length;
    u8 width;
    bool copies;
};
constexpr std::array string_instructions{
    StringInstruction{0xaa'f3, 2, 1, false},    // REP STOSB
    StringInstruction{0xa4'f3, 2, 1, true},     // REP MOVSB
    StringInstruction{0xab'48'f3, 3, 8, false}, // REP STOSQ
    StringInstruction{0xa5'48'f3, 3, 8, true},  // REP MOVSQ
};

bool is_kernels(u64 address) {
    return (address & bit(63)) != 0;
}

const StringInstruction* string_instruction(const Vcpu& vcpu, const GuestMemory& memory,
                                            Paging paging) {
    const Instruction next = vcpu.next_instruction();
    const Translation found = memory.translate(paging, next.address);
    if (!found || next.bits != 64 || next.address.offset() > page_size - sizeof(u32)) {
        return nullptr;
    }
    const u32 code = memory.load<u32>(found.address).value_or(0);
    const auto* match =
        std::ranges::find_if(string_instructions, [&](const StringInstruction& each) {
            return (code & low_bits(8 * each.length)) == each.code;
        });
    return match != string_instructions.end() ? match : nullptr;
}

} // namespace

[[gnu::flatten]] Writer find_writer(const Vcpu& vcpu, const GuestMemory& memory, Physical address) {
    if (vcpu.privilege() == x86::user_privilege) {
        return {Write::by_process};
    }
    const Paging paging = vcpu.paging();
    const StringInstruction* string = string_instruction(vcpu, memory, paging);
    if (string == nullptr) {
        return {Write::store};
    }
    const u64 target = vcpu.read_register(Register::rdi);
    if (!is_kernels(target)) {
        return {Write::by_process};
    }
    const bool is_whole = address.offset() == 0 && Virtual{target}.offset() == 0 &&
                          vcpu.read_register(Register::rcx) == page_size / string->width &&
                          (vcpu.rflags() & x86::rflags::direction) == 0;
    if (!string->copies) {
        const bool is_zero = vcpu.read_register(Register::rax) << (64 - 8 * string->width) == 0;
        return {is_whole && is_zero ? Write::clear : Write::string, string->length};
    }
    const u64 source = vcpu.read_register(Register::rsi);
    if (!is_kernels(source)) {
        return {Write::from_process};
    }
    if (!is_whole) {
        return {Write::string};
    }
    const Translation from = memory.translate(paging, {source});
    if (!from || from.address.offset() != 0) {
        return {Write::string};
    }
    const Translation faulted = memory.translate(paging, {vcpu.read_register(Register::cr2)});
    const bool is_shared =
        faulted && faulted.user && !faulted.writable && faulted.address.page() == from.address;
    return {is_shared ? Write::copy_on_write : Write::page_copy, 0, from.address};
}

// The processor has been through the guest's page tables for this write, and has set the dirty bit.
[[gnu::flatten]] bool emulate_clear(Vcpu& vcpu, Writer writer, GuestMemory& memory, Physical page,
                                    PageWatches::Watch own) {
    u64& target = vcpu.registers()[x86::Gpr::rdi];
    const Translation found = memory.translate(vcpu.paging(), {target});
    if (!found || found.address != page || (vcpu.rflags() & x86::rflags::trap) != 0 ||
        !memory.clear_watched_page(page, own)) {
        return false;
    }
    target += page_size;
    vcpu.registers()[x86::Gpr::rcx] = 0;
    vcpu.skip_bytes(writer.length);
    return true;
}

} // namespace uw::cache
