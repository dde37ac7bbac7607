// Saves and restores the guest's part of the VMCS.
#include "hv/vmx/vmx_vcpu.hpp"

namespace uw::vmx {
namespace {

// Fields that follow each other.
struct Run {
    template <class T>
    constexpr Run(Field<T> field, unsigned length = 1) : first{field.encoding}, count(length) {}

    Field<u64> first;
    unsigned count;
};

constexpr auto guest_fields = std::to_array<Run>({
    {guest::selector, segment_count},
    {guest::base, segment_count},
    {guest::limit, segment_count},
    {guest::attributes, segment_count},
    {guest::pae_top_entry, 4},
    guest::gdt_base,
    guest::gdt_limit,
    guest::idt_base,
    guest::idt_limit,
    guest::cr0,
    guest::cr3,
    guest::cr4,
    guest::efer,
    guest::pat,
    guest::dr7,
    guest::debug_control,
    guest::pending_debug,
    guest::rsp,
    guest::rip,
    guest::rflags,
    guest::sysenter_cs,
    guest::sysenter_esp,
    guest::sysenter_eip,
    guest::blocking,
    guest::activity,
    control::cr0_shadow,
    control::entry,
    control::entry_event,
    control::entry_error_code,
    control::entry_instruction_length,
});

constexpr Run cet_fields{guest::cet_state, 3};

// Calls `visit(field, index)` for each, and returns how many there are.
template <class Visit>
constexpr size_t for_each_field(bool with_cet, Visit visit) {
    size_t index = 0;
    const auto go_through = [&](Run run) {
        for (unsigned each = 0; each < run.count; ++each) {
            visit(run.first[each], index++);
        }
    };
    std::ranges::for_each(guest_fields, go_through);
    if (with_cet) {
        go_through(cet_fields);
    }
    return index;
}

constexpr size_t nmis_index = for_each_field(true, [](Field<u64>, size_t) {});
static_assert(nmis_index < Vcpu::State{}.own.size());

} // namespace

void VmxVcpu::save(State& state) const {
    state.registers = registers_;
    state.activity = activity_;
    for_each_field(has_cet_fields_,
                   [&](Field<u64> field, size_t index) { state.own[index] = field.read(); });
    state.own[nmis_index] = queued_nmis_;
}

void VmxVcpu::restore(const State& state) {
    const auto write_fields = [&] {
        for_each_field(has_cet_fields_,
                       [&](Field<u64> field, size_t index) { field.write(state.own[index]); });
    };
    // `set_activity` reads RFLAGS, and knows of no halt that was not tracked.
    write_fields();
    set_activity(state.activity);
    write_fields();

    // Each exit saves these, and nothing else can set the shadow stack's pointer.
    control::entry.put_bits(on_entry::load_cet, has_cet_fields_);

    registers_ = state.registers;
    queued_nmis_ = state.own[nmis_index];
    control::primary.put_bits(primary::nmi_window, queued_nmis_ != 0);
    control::cr3_target_count.write(0);
    invvpid(Scope::one_context, vpid);
}

} // namespace uw::vmx
