#include "hv/cpu/direct_registers.hpp"

#include "hv/x86/cpuid.hpp"
#include "hv/x86/fallible.hpp"
#include "hv/x86/instructions.hpp"
#include "hv/x86/msr.hpp"

namespace uw {
namespace {

using x86::Msr;

struct Run {
    Msr first;
    unsigned count = 1;
};

// What operating systems write, and a processor may have. Controls follow what they control.
constexpr auto guest_msrs = std::to_array<Run>({
    {Msr::star},
    {Msr::lstar},
    {Msr::cstar},
    {Msr::flags_mask},
    {Msr::kernel_gs_base},
    {Msr::tsc_aux},
    {Msr::misc_enable},
    {Msr::misc_features},
    {Msr::memory_control},
    {Msr::speculation_control},
    {Msr::transaction_control},
    {Msr::user_wait_control},
    {Msr::supervisor_xstate},
    {Msr::xstate_disable},
    {Msr::xstate_disable_error},
    {Msr::user_cet},
    {Msr::shadow_stack_first, 4},
    {Msr::supervisor_keys},
    {Msr::bounds_configuration},
    {Msr::process_address_space},
    {Msr::user_interrupts_first, 6},
    {Msr::performance_control},
    {Msr::performance_request},
    {Msr::energy_bias},
    {Msr::clock_modulation},
    {Msr::thermal_interrupt},
    {Msr::counter_first, 8},
    {Msr::fixed_counter_first, 4},
    {Msr::event_select_first, 8},
    {Msr::fixed_counter_control},
    {Msr::all_counters_control},
});

// Calls `visit(number, index)` for each, and returns how many there are.
template <class Visit>
constexpr unsigned for_each_msr(Visit visit) {
    unsigned index = 0;
    for (const Run run : guest_msrs) {
        for (unsigned each = 0; each < run.count; ++each) {
            visit(number(run.first + each), index++);
        }
    }
    return index;
}

// The guest may have switched a part off that still holds values.
template <class Move>
void with_all_xstate(Move move) {
    const x86::CpuidResult offered = x86::cpuid(x86::leaf::xsave);
    const u64 enabled = x86::read_xcr0();
    u64 disabled = 0;
    if (x86::try_read_msr(number(Msr::xstate_disable), &disabled) && disabled != 0) {
        x86::write(Msr::xstate_disable, 0);
    }
    x86::write_xcr0(u64{offered.edx} << 32 | offered.eax);
    move();
    x86::write_xcr0(enabled);
    if (disabled != 0) {
        x86::write(Msr::xstate_disable, disabled);
    }
}

} // namespace

size_t DirectRegisters::area_size() {
    return x86::has(x86::feature::xsave) ? x86::cpuid(x86::leaf::xsave).ecx : 0;
}

void DirectRegisters::save() {
    static_assert(for_each_msr([](u32, unsigned) {}) <= std::tuple_size_v<decltype(msrs_)>);
    with_all_xstate([&] { x86::xsave(area_.data()); });
    xcr0_ = x86::read_xcr0();
    cr2_ = x86::read_cr2();
    breakpoints_ = {x86::read_dr0(), x86::read_dr1(), x86::read_dr2(), x86::read_dr3()};
    dr6_ = x86::read_dr6();
    msrs_present_ = 0;
    for_each_msr([&](u32 msr, unsigned index) {
        msrs_present_ |= x86::try_read_msr(msr, &msrs_[index]) ? bit(index) : 0;
    });
}

void DirectRegisters::restore() const {
    with_all_xstate([&] { x86::xrstor(area_.data()); });
    x86::write_xcr0(xcr0_);
    for_each_msr([&](u32 msr, unsigned index) {
        if (u64 value = 0; (msrs_present_ & bit(index)) != 0 && x86::try_read_msr(msr, &value) &&
                           value != msrs_[index]) {
            static_cast<void>(x86::try_write_msr(msr, msrs_[index]));
        }
    });
    x86::write_cr2(cr2_);
    x86::write_dr0(breakpoints_[0]);
    x86::write_dr1(breakpoints_[1]);
    x86::write_dr2(breakpoints_[2]);
    x86::write_dr3(breakpoints_[3]);
    x86::write_dr6(dr6_);
}

} // namespace uw
