// The fields of the VMCS (Intel SDM volume 3, appendix B), each with the type of its contents.
#pragma once

#include "hv/vmx/instructions.hpp"

namespace uw::vmx {

template <class T>
struct Field {
    u32 encoding;

    T read() const { return static_cast<T>(vmread(encoding)); }
    void write(T value) const { vmwrite(encoding, static_cast<u64>(value)); }
    void set_bits(T bits) const { write(read() | bits); }
    void clear_bits(T bits) const { write(read() & ~bits); }
    void put_bits(T bits, bool set) const { set ? set_bits(bits) : clear_bits(bits); }

    // The fields of an array follow each other in steps of two.
    constexpr Field operator[](unsigned index) const { return {encoding + 2 * index}; }
};

// In the order of their fields.
enum Segment : u8 { es, cs, ss, ds, fs, gs, ldtr, tr, segment_count };

enum class ActivityState : u32 { active = 0, halted = 1, wait_for_sipi = 3 };

namespace control {
inline constexpr Field<u16> vpid{0x0000};
inline constexpr Field<u64> port_bitmap{0x2000}; // Two.
inline constexpr Field<u64> msr_bitmap{0x2004};
inline constexpr Field<u64> tsc_offset{0x2010};
inline constexpr Field<u64> ept_pointer{0x201a};
inline constexpr Field<u64> xss_exiting{0x202c};
inline constexpr Field<u32> pin{0x4000};
inline constexpr Field<u32> primary{0x4002};
inline constexpr Field<u32> exception_bitmap{0x4004};
inline constexpr Field<u32> page_fault_mask{0x4006};
inline constexpr Field<u32> page_fault_match{0x4008};
inline constexpr Field<u32> cr3_target_count{0x400a};
inline constexpr Field<u32> exit{0x400c};
inline constexpr Field<u32> exit_msr_store_count{0x400e};
inline constexpr Field<u32> exit_msr_load_count{0x4010};
inline constexpr Field<u32> entry{0x4012};
inline constexpr Field<u32> entry_msr_load_count{0x4014};
inline constexpr Field<u32> entry_event{0x4016};
inline constexpr Field<u32> entry_error_code{0x4018};
inline constexpr Field<u32> entry_instruction_length{0x401a};
inline constexpr Field<u32> secondary{0x401e};
inline constexpr Field<u64> cr0_mask{0x6000};
inline constexpr Field<u64> cr4_mask{0x6002};
inline constexpr Field<u64> cr0_shadow{0x6004};
inline constexpr Field<u64> cr4_shadow{0x6006};
inline constexpr Field<u64> cr3_target{0x6008}; // Four.
} // namespace control

namespace exit_info {
inline constexpr Field<u64> physical_address{0x2400};
inline constexpr Field<u32> instruction_error{0x4400};
inline constexpr Field<u32> reason{0x4402};
inline constexpr Field<u32> event{0x4404};
inline constexpr Field<u32> error_code{0x4406};
inline constexpr Field<u32> interrupted_event{0x4408};
inline constexpr Field<u32> interrupted_error_code{0x440a};
inline constexpr Field<u32> instruction_length{0x440c};
inline constexpr Field<u32> instruction_details{0x440e};
inline constexpr Field<u64> qualification{0x6400};
inline constexpr Field<u64> linear_address{0x640a};
} // namespace exit_info

namespace guest {
inline constexpr Field<u16> selector{0x0800}; // This and its kin are indexed by Segment.
inline constexpr Field<u64> vmcs_link{0x2800};
inline constexpr Field<u64> debug_control{0x2802};
inline constexpr Field<u64> pat{0x2804};
inline constexpr Field<u64> efer{0x2806};
inline constexpr Field<u64> pae_top_entry{0x280a}; // Four.
inline constexpr Field<u32> limit{0x4800};
inline constexpr Field<u32> gdt_limit{0x4810};
inline constexpr Field<u32> idt_limit{0x4812};
inline constexpr Field<u32> attributes{0x4814};
inline constexpr Field<u32> blocking{0x4824};
inline constexpr Field<ActivityState> activity{0x4826};
inline constexpr Field<u32> sysenter_cs{0x482a};
inline constexpr Field<u32> preemption_timer{0x482e};
inline constexpr Field<u64> cr0{0x6800};
inline constexpr Field<u64> cr3{0x6802};
inline constexpr Field<u64> cr4{0x6804};
inline constexpr Field<u64> base{0x6806};
inline constexpr Field<u64> gdt_base{0x6816};
inline constexpr Field<u64> idt_base{0x6818};
inline constexpr Field<u64> dr7{0x681a};
inline constexpr Field<u64> rsp{0x681c};
inline constexpr Field<u64> rip{0x681e};
inline constexpr Field<u64> rflags{0x6820};
inline constexpr Field<u64> pending_debug{0x6822};
inline constexpr Field<u64> sysenter_esp{0x6824};
inline constexpr Field<u64> sysenter_eip{0x6826};
inline constexpr Field<u64> cet_state{0x6828}; // Three.
} // namespace guest

namespace host {
inline constexpr Field<u16> selector{0x0c00}; // Indexed by Segment, up to GS.
inline constexpr Field<u16> task_selector{0x0c0c};
inline constexpr Field<u64> pat{0x2c00};
inline constexpr Field<u64> efer{0x2c02};
inline constexpr Field<u32> sysenter_cs{0x4c00};
inline constexpr Field<u64> cr0{0x6c00};
inline constexpr Field<u64> cr3{0x6c02};
inline constexpr Field<u64> cr4{0x6c04};
inline constexpr Field<u64> fs_base{0x6c06};
inline constexpr Field<u64> gs_base{0x6c08};
inline constexpr Field<u64> task_base{0x6c0a};
inline constexpr Field<u64> gdt_base{0x6c0c};
inline constexpr Field<u64> idt_base{0x6c0e};
inline constexpr Field<u64> sysenter_esp{0x6c10};
inline constexpr Field<u64> sysenter_eip{0x6c12};
inline constexpr Field<u64> rsp{0x6c14};
inline constexpr Field<u64> rip{0x6c16};
} // namespace host

} // namespace uw::vmx
