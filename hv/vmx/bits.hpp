// What the bits in the VMCS's fields mean (Intel SDM volume 3, chapters 26 and 29).
#pragma once

#include "hv/base/types.hpp"

namespace uw::vmx {

namespace pin {
inline constexpr u32 interrupt_exits = bit(0);
inline constexpr u32 nmi_exits = bit(3);
inline constexpr u32 virtual_nmis = bit(5);
inline constexpr u32 preemption_timer = bit(6);
} // namespace pin

namespace primary {
inline constexpr u32 tsc_offset = bit(3);
inline constexpr u32 hlt_exits = bit(7);
inline constexpr u32 mwait_exits = bit(10);
inline constexpr u32 cr3_load_exits = bit(15);
inline constexpr u32 nmi_window = bit(22);
inline constexpr u32 port_bitmaps = bit(25);
inline constexpr u32 monitor_trap = bit(27);
inline constexpr u32 msr_bitmap = bit(28);
inline constexpr u32 secondary = bit(31);
} // namespace primary

namespace secondary {
inline constexpr u32 ept = bit(1);
inline constexpr u32 table_exits = bit(2);
inline constexpr u32 rdtscp = bit(3);
inline constexpr u32 vpid = bit(5);
inline constexpr u32 unrestricted_guest = bit(7);
inline constexpr u32 invpcid = bit(12);
inline constexpr u32 xsaves = bit(20);
inline constexpr u32 user_wait = bit(26);
} // namespace secondary

namespace on_exit {
inline constexpr u32 save_debug = bit(2);
inline constexpr u32 long_mode = bit(9);
inline constexpr u32 save_pat = bit(18);
inline constexpr u32 load_pat = bit(19);
inline constexpr u32 save_efer = bit(20);
inline constexpr u32 load_efer = bit(21);
} // namespace on_exit

namespace on_entry {
inline constexpr u32 load_debug = bit(2);
inline constexpr u32 long_mode = bit(9);
inline constexpr u32 load_pat = bit(14);
inline constexpr u32 load_efer = bit(15);
inline constexpr u32 load_cet = bit(20);
} // namespace on_entry

namespace blocking {
inline constexpr u32 by_sti = bit(0);
inline constexpr u32 by_mov_ss = bit(1);
inline constexpr u32 by_nmi = bit(3);
inline constexpr u32 shadow = by_sti | by_mov_ss;
} // namespace blocking

inline constexpr u32 segment_unusable = bit(16);

namespace event {
inline constexpr BitField vector{0, 8};
inline constexpr BitField type{8, 3};
inline constexpr u32 has_error_code = bit(11);
inline constexpr u32 iret_unblocked_nmis = bit(12);
inline constexpr u32 valid = bit(31);
inline constexpr u32 injectable = valid | low_bits(12);

inline constexpr u32 nmi = 2;
inline constexpr u32 hardware_exception = 3;
inline constexpr u32 first_software_type = 4; // From here on, an instruction raised it.
} // namespace event

enum class Reason : u32 {
    exception_or_nmi = 0,
    interrupt = 1,
    triple_fault = 2,
    init = 3,
    sipi = 4,
    nmi_window = 8,
    task_switch = 9,
    cpuid = 10,
    getsec = 11,
    hlt = 12,
    invd = 13,
    vmcall = 18,
    vmclear = 19,
    vmlaunch = 20,
    vmptrld = 21,
    vmptrst = 22,
    vmread = 23,
    vmresume = 24,
    vmwrite = 25,
    vmxoff = 26,
    vmxon = 27,
    control_register = 28,
    port = 30,
    rdmsr = 31,
    wrmsr = 32,
    mwait = 36,
    monitor_trap = 37,
    gdtr_or_idtr = 46,
    ldtr_or_tr = 47,
    ept_violation = 48,
    invept = 50,
    preemption_timer = 52,
    invvpid = 53,
    xsetbv = 55,
    seamcall = 76,
    tdcall = 77,
};

inline constexpr u32 entry_failed = bit(31); // In the exit reason.

namespace cr_exit {
inline constexpr BitField number{0, 4};
inline constexpr BitField source{8, 4};
} // namespace cr_exit

namespace table_exit {
inline constexpr BitField instruction{28, 2}; // In the instruction's details.
inline constexpr u64 lidt = 3;
} // namespace table_exit

namespace port_exit {
inline constexpr BitField size_less_one{0, 3};
inline constexpr u64 input = bit(3);
inline constexpr u64 string = bit(4);
inline constexpr u64 repeated = bit(5);
inline constexpr BitField port{16, 16};
inline constexpr BitField address_size{7, 3}; // In the instruction's details: 16 << this.
} // namespace port_exit

namespace ept_exit {
inline constexpr BitField access{0, 3};
inline constexpr u64 has_linear_address = bit(7);
inline constexpr u64 after_page_walk = bit(8);
inline constexpr u64 iret_unblocked_nmis = bit(12);
} // namespace ept_exit

namespace sipi_exit {
inline constexpr BitField page{0, 8};
} // namespace sipi_exit

} // namespace uw::vmx
