// The guest's control registers. It owns all their bits but the few that VMX operation fixes, and
// reads those from the shadows.
#include "hv/vmx/vmx_vcpu.hpp"

namespace uw::vmx {
namespace {

u64 as_guest_sees(Field<u64> real, Field<u64> mask, Field<u64> shadow) {
    const u64 ours = mask.read();
    return (real.read() & ~ours) | (shadow.read() & ours);
}

} // namespace

u64 VmxVcpu::cr0() const {
    return as_guest_sees(guest::cr0, control::cr0_mask, control::cr0_shadow);
}

u64 VmxVcpu::cr4() const {
    return guest::cr4.read() & ~x86::cr4::vmx; // Every other bit is as the guest set it.
}

// With our controls only a move to CR0, CR3 or CR4 exits.
Exit VmxVcpu::on_control_register() {
    const u64 details = exit_info::qualification.read();
    const auto source = static_cast<x86::Gpr>(cr_exit::source.get(details));
    const u64 whole = source == x86::Gpr::rsp ? guest::rsp.read() : registers_[source];
    const u64 value = in_64_bit_mode() ? whole : static_cast<u32>(whole);
    const u64 target = cr_exit::number.get(details);

    count(target == 3 ? ExitReason::cr3 : ExitReason::control_register);
    if (target == 3 && load_cr3(value)) {
        skip_instruction();
        return exits::RootLoaded{value};
    }
    if (const auto guarded = guarded_register(target, value)) {
        return *guarded;
    }
    if (target != 0 || !write_cr0(value)) {
        // For CR4, the guest has set a bit of a feature that it was not offered.
        raise(x86::Vector::general_protection);
    }
    return exits::Handled{};
}

// Only NE is left to differ. Once the shadow agrees with the new value, the same instruction runs
// again without an exit, and the processor makes the changes of mode itself. A write that faults
// must leave NE as it was, so the checks come first.
bool VmxVcpu::write_cr0(u64 value) {
    using namespace x86::cr0;
    const auto needs = [&](u64 feature, u64 other) {
        return (value & feature) == 0 || (value & other) != 0;
    };
    const u64 mode = guest::cr4.read();
    const bool bad_paging = (value & x86::cr0::paging) == 0
                                ? in_64_bit_mode() || (mode & x86::cr4::pcid) != 0
                                : (guest::efer.read() & x86::efer::long_mode_enabled) != 0 &&
                                      (mode & x86::cr4::pae) == 0;
    if ((value & reserved) != 0 || bad_paging || !needs(x86::cr0::paging, protection) ||
        !needs(not_write_through, cache_disable)) {
        return false;
    }
    control::cr0_shadow.write(value);
    return true;
}

bool VmxVcpu::load_cr3(u64 value) {
    const u64 mode = guest::cr4.read();
    const bool keep_tlb = (mode & x86::cr4::pcid) != 0 && (value & x86::cr3::keep_tlb) != 0;
    const u64 cr3 = keep_tlb ? value & ~x86::cr3::keep_tlb : value;
    if ((cr3 & cr3_reserved_) != 0) {
        return false;
    }
    if ((mode & x86::cr4::pae) != 0 && paging().mode == Paging::Mode::legacy &&
        !load_pae_top_entries(cr3)) {
        return false;
    }
    guest::cr3.write(cr3);
    if (!keep_tlb) {
        invvpid(cr3_flush_, vpid);
    }
    return true;
}

// In 32-bit PAE paging the processor holds the four top entries in registers.
bool VmxVcpu::load_pae_top_entries(u64 cr3) {
    std::array<u64, 4> entries{};
    const u64 reserved = x86::entry::pae_top_reserved | cr3_reserved_ | x86::cr3::address_masking;
    if (!memory_.read({cr3 & x86::cr3::pae_table},
                      {reinterpret_cast<u8*>(entries.data()), sizeof entries}) ||
        std::ranges::any_of(entries, [&](u64 entry) {
            return (entry & x86::entry::present) != 0 && (entry & reserved) != 0;
        })) {
        return false;
    }
    for (unsigned index = 0; index < entries.size(); ++index) {
        guest::pae_top_entry[index].write(entries[index]);
    }
    return true;
}

} // namespace uw::vmx
