// The virtual machine control block (AMD APM volume 2, appendices B and C).
#pragma once

#include "hv/base/address.hpp"
#include "hv/cpu/segments.hpp"
#include "hv/x86/registers.hpp"

namespace uw::svm {

// Why the guest exited. Below 0xc0, each is also the number of the bit that asks for that exit.
enum class Code : u32 {
    write_cr3 = 0x13,
    write_cr4 = 0x14,
    first_exception = 0x40,
    interrupt = 0x60,
    nmi = 0x61,
    smi = 0x62,
    init = 0x63,
    change_cr0 = 0x65,
    lidt = 0x6a,
    cpuid = 0x72,
    iret = 0x74,
    software_interrupt = 0x75,
    invd = 0x76,
    hlt = 0x78,
    invlpga = 0x7a,
    port = 0x7b,
    msr = 0x7c,
    shutdown = 0x7f,
    vmrun = 0x80,
    vmmcall = 0x81,
    vmload = 0x82,
    vmsave = 0x83,
    stgi = 0x84,
    clgi = 0x85,
    skinit = 0x86,
    icebp = 0x88,
    mwait = 0x8b,
    nested_fault = 0x400,
    invalid_state = 0xffff'ffff,
};

constexpr Code code_of(x86::Vector vector) {
    return Code{static_cast<u32>(Code::first_exception) + static_cast<u32>(vector)};
}

// One to inject, or one whose delivery an exit cut short (section 15.20).
class Event {
public:
    enum class Type : u8 { external = 0, nmi = 2, exception = 3, software = 4 };

    constexpr Event() = default;
    constexpr Event(Type type, x86::Vector vector)
        : bits_(valid | type_field.place(static_cast<u8>(type)) | static_cast<u8>(vector)) {}

    bool is_valid() const { return (bits_ & valid) != 0; }
    Type type() const { return static_cast<Type>(type_field.get(bits_)); }
    x86::Vector vector() const { return static_cast<x86::Vector>(static_cast<u8>(bits_)); }

    void add_error_code(u32 code) { bits_ |= has_error_code | error_code.place(code); }

private:
    static constexpr BitField type_field{8, 3};
    static constexpr u64 has_error_code = bit(11);
    static constexpr u64 valid = bit(31);
    static constexpr BitField error_code{32, 32};

    u64 bits_ = 0;
};

// The attributes lack the four bits of the limit that a descriptor has among them.
struct Segment {
    static constexpr BitField low_attributes{0, 8};
    static constexpr BitField high_attributes{12, 4};

    u16 selector;
    u16 packed_attributes;
    u32 limit;
    u64 base;

    static constexpr Segment from(const SegmentState& state) {
        const u64 packed = low_attributes.get(state.attributes) |
                           high_attributes.get(state.attributes) << low_attributes.width;
        return {state.selector, static_cast<u16>(packed), state.limit, state.base};
    }

    constexpr bool has(u32 high_attribute) const {
        return (high_attributes.place(packed_attributes >> low_attributes.width) &
                high_attribute) != 0;
    }
};

enum class Flush : u8 { nothing = 0, everything = 1, this_guest = 3 };

namespace interrupt_control {
inline constexpr BitField task_priority{0, 8};
inline constexpr u64 masked_by_host = bit(24); // Its IF then holds them off, and CR8 is virtual.
} // namespace interrupt_control

inline constexpr u64 interrupt_shadow = bit(0); // Of an STI or a MOV SS.

struct Control {
    static constexpr size_t exceptions_word = static_cast<u32>(Code::first_exception) / 32;

    std::array<u32, 16> intercepts;
    u64 port_bitmap;
    u64 msr_bitmap;
    u64 tsc_offset;
    u32 asid;
    Flush flush;
    u64 interrupts;
    u64 interrupt_state;
    Code code;
    u64 details;
    u64 more_details;
    Event interrupted;
    u64 nested_paging;
    std::array<u64, 2> unused;
    Event injected;
    u64 nested_root;
    std::array<u64, 2> unused_too;
    u64 next_rip;

    void intercept(Code exit, bool on = true) {
        const auto index = static_cast<u32>(exit);
        const u32 mask = bit(index % 32);
        intercepts[index / 32] = (intercepts[index / 32] & ~mask) | (on ? mask : 0);
    }
};

// The three runs of it that matter to a guest that is not encrypted. Each can be copied whole.
struct Segments {
    Segment es, cs, ss, ds, fs, gs, gdt, ldt, idt, tr;
    std::array<u8, 0x2b> reserved;
    u8 privilege;
    u64 efer;
};

struct Core {
    u64 cr4, cr3, cr0, dr7, dr6, rflags, rip;
};

struct Rest {
    u64 rsp;
    std::array<u64, 3> shadow_stacks;
    u64 rax, star, lstar, cstar, flags_mask, kernel_gs_base;
    u64 sysenter_cs, sysenter_esp, sysenter_eip, cr2;
    std::array<u64, 4> reserved;
    u64 pat, debug_control;
};

struct alignas(page_size) Vmcb {
    Control control;
    alignas(0x400) Segments segments;
    std::array<u8, 0x70> reserved;
    Core core;
    std::array<u8, 0x58> reserved_too;
    Rest rest;
    std::array<u8, 0x68> unused;
    u64 speculation_control;
};

static_assert(sizeof(Event) == sizeof(u64) && sizeof(Vmcb) == page_size);
static_assert(offsetof(Control, code) == 0x70 && offsetof(Control, injected) == 0xa8 &&
              offsetof(Control, next_rip) == 0xc8);
static_assert(offsetof(Vmcb, segments.efer) == 0x4d0 && offsetof(Vmcb, core.rip) == 0x578 &&
              offsetof(Vmcb, rest.cr2) == 0x640 && offsetof(Vmcb, rest.pat) == 0x668 &&
              offsetof(Vmcb, speculation_control) == 0x6e0);

// In `details` (sections 15.10.2, 15.11 and 15.25.6).
namespace port_exit {
inline constexpr u64 input = bit(0);
inline constexpr u64 string = bit(2);
inline constexpr u64 repeated = bit(3);
inline constexpr BitField size{4, 3};
inline constexpr BitField port{16, 16};
} // namespace port_exit

inline constexpr u64 msr_exit_write = bit(0);

namespace nested_exit {
inline constexpr u64 write = bit(1);
inline constexpr u64 fetch = bit(4);
inline constexpr u64 page_walk = bit(33);
} // namespace nested_exit

} // namespace uw::svm
