// The processor's registers and exceptions (Intel SDM volume 3, chapters 2, 7 and 19).
#pragma once

#include "hv/base/types.hpp"

#include <array>

namespace uw::x86 {

// In the order in which instructions encode them.
enum class Gpr : u8 {
    rax,
    rcx,
    rdx,
    rbx,
    rsp,
    rbp,
    rsi,
    rdi,
    r8,
    r9,
    r10,
    r11,
    r12,
    r13,
    r14,
    r15
};

struct Registers {
    std::array<u64, 16> values{};

    u64& operator[](Gpr name) { return values[static_cast<size_t>(name)]; }
    u64 operator[](Gpr name) const { return values[static_cast<size_t>(name)]; }

    // EDX:EAX, in which RDMSR, WRMSR and XSETBV pass 64 bits.
    u64 pair() const { return (*this)[Gpr::rdx] << 32 | static_cast<u32>((*this)[Gpr::rax]); }
    void set_pair(u64 value) {
        (*this)[Gpr::rax] = static_cast<u32>(value);
        (*this)[Gpr::rdx] = value >> 32;
    }
};

namespace cr0 {
inline constexpr u64 protection = bit(0);
inline constexpr u64 task_switched = bit(3);
inline constexpr u64 extension_type = bit(4);
inline constexpr u64 numeric_error = bit(5);
inline constexpr u64 write_protect = bit(16);
inline constexpr u64 not_write_through = bit(29);
inline constexpr u64 cache_disable = bit(30);
inline constexpr u64 paging = bit(31);
inline constexpr u64 reserved = ~low_bits(32);
} // namespace cr0

namespace cr3 {
inline constexpr u64 pae_table = 0xffff'ffe0;
inline constexpr u64 address_masking = bit(61) | bit(62);
inline constexpr u64 keep_tlb = bit(63);
} // namespace cr3

namespace cr4 {
inline constexpr u64 pae = bit(5);
inline constexpr u64 machine_check = bit(6);
inline constexpr u64 umip = bit(11);
inline constexpr u64 five_levels = bit(12);
inline constexpr u64 vmx = bit(13);
inline constexpr u64 smx = bit(14);
inline constexpr u64 pcid = bit(17);
inline constexpr u64 xsave = bit(18);
inline constexpr u64 smep = bit(20);
inline constexpr u64 smap = bit(21);
inline constexpr u64 protection_keys = bit(22);
inline constexpr u64 cet = bit(23);
inline constexpr u64 fred = bit(32);
inline constexpr u64 protections = umip | smep | smap | cet;
} // namespace cr4

namespace rflags {
inline constexpr u64 always_set = bit(1);
inline constexpr u64 arithmetic = 0x8d5; // Carry, parity, adjust, zero, sign and overflow.
inline constexpr u64 trap = bit(8);
inline constexpr u64 interrupts = bit(9);
inline constexpr u64 direction = bit(10);
inline constexpr u64 resume = bit(16);
inline constexpr u64 alignment_check = bit(18);
} // namespace rflags

namespace dr6 {
inline constexpr u64 breakpoints = low_bits(4);
inline constexpr u64 bus_lock = bit(11); // Active low.
inline constexpr u64 register_access = bit(13);
inline constexpr u64 single_step = bit(14);
inline constexpr u64 transaction = bit(16); // Active low.
inline constexpr u64 at_reset = 0xffff'0ff0;
} // namespace dr6

namespace dr7 {
constexpr BitField enables(unsigned breakpoint) {
    return {2 * breakpoint, 2};
}
inline constexpr u64 all_enables = low_bits(8);
inline constexpr u64 general_detect = bit(13);
inline constexpr u64 at_reset = 0x400;
} // namespace dr7

enum class Vector : u8 {
    divide_error = 0,
    debug = 1,
    nmi = 2,
    breakpoint = 3,
    overflow = 4,
    bound_range = 5,
    invalid_opcode = 6,
    no_math_unit = 7,
    double_fault = 8,
    invalid_task = 10,
    segment_not_present = 11,
    stack_fault = 12,
    general_protection = 13,
    page_fault = 14,
    math_error = 16,
    alignment_check = 17,
    machine_check = 18,
    simd_error = 19,
    control_protection = 21,
    security = 30,
};

constexpr u32 set_of(auto... vectors) {
    return (bit(static_cast<u8>(vectors)) | ...);
}

constexpr bool has_error_code(Vector vector) {
    using enum Vector;
    return (set_of(vector) & set_of(double_fault, invalid_task, segment_not_present, stack_fault,
                                    general_protection, page_fault, alignment_check,
                                    control_protection)) != 0;
}

// Intel SDM volume 3, table 7-4.
inline constexpr u32 contributory =
    set_of(Vector::divide_error, Vector::invalid_task, Vector::segment_not_present,
           Vector::stack_fault, Vector::general_protection, Vector::control_protection);

// The instruction raises each of these again, for as long as it is not delivered.
inline constexpr u32 repeatable_faults =
    contributory | set_of(Vector::bound_range, Vector::invalid_opcode, Vector::no_math_unit,
                          Vector::page_fault, Vector::math_error, Vector::simd_error);

// Whether `second`, raised while `first` is being delivered, is more than the two in turn.
constexpr bool escalates(Vector first, Vector second) {
    constexpr u32 grave = set_of(Vector::page_fault, Vector::double_fault);
    return ((set_of(first) & grave) != 0 && (set_of(second) & (contributory | grave)) != 0) ||
           ((set_of(first) & contributory) != 0 && (set_of(second) & contributory) != 0);
}

inline constexpr unsigned exception_vectors = 32;
inline constexpr unsigned all_vectors = 256;

namespace page_fault {
inline constexpr u32 present = bit(0);
inline constexpr u32 write = bit(1);
inline constexpr u32 user = bit(2);
} // namespace page_fault

inline constexpr unsigned user_privilege = 3;

inline constexpr u8 int3 = 0xcc;

// For ES, CS, SS, DS, FS and GS.
inline constexpr std::array<u8, 6> segment_prefixes{0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65};

// The operand of LGDT and its kin.
struct [[gnu::packed]] TablePointer {
    u16 limit;
    u64 base;
};

} // namespace uw::x86
