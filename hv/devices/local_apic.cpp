#include "hv/devices/local_apic.hpp"

#include "hv/cpu/vcpu.hpp"
#include "hv/x86/msr.hpp"

namespace uw {

using namespace apic;

namespace {

constexpr unsigned max_busy_polls = 100'000;

} // namespace

LocalApic::LocalApic(HostSpace& space, CpuId cpu)
    : space_(space), cpu_(cpu),
      window_{HostSpace::apic_windows.start + cpu * page_size, page_size} {}

bool LocalApic::prepare() {
    return space_.unmap(window_);
}

void LocalApic::locate() {
    const u64 base = x86::read(x86::Msr::apic_base);
    if ((base & x86::apic_base::x2apic) != 0) {
        mode_ = Mode::x2apic;
        id_ = read(Register::id);
    } else if ((base & x86::apic_base::enabled) != 0 &&
               space_.map(window_, {base & x86::entry::frame}, HostSpace::Use::device)) {
        HostSpace::invalidate_this_cpu();
        mode_ = Mode::memory_mapped;
        id_ = short_id.get(read(Register::id));
        note_logical_id();
    } else {
        mode_ = Mode::off;
    }
}

u32 LocalApic::read(Register name) const {
    const auto index = static_cast<u32>(name);
    return mode_ == Mode::x2apic
               ? x86::read(x86::Msr::x2apic_first + index)
               : *pointer_to<volatile u32>(window_.start + index * register_spacing);
}

void LocalApic::write(Register name, u64 value) {
    const auto index = static_cast<u32>(name);
    if (mode_ == Mode::x2apic) {
        x86::write(x86::Msr::x2apic_first + index, value);
    } else if (mode_ == Mode::memory_mapped) {
        *pointer_to<volatile u32>(window_.start + index * register_spacing) = value;
        if (name == Register::logical_id || name == Register::logical_format) {
            note_logical_id();
        }
    }
}

void LocalApic::note_logical_id() {
    logical_id_ = short_id.get(read(Register::logical_id));
    is_flat_ = logical_model.get(read(Register::logical_format)) != 0;
}

// A logical destination has a cluster's number above a bit for each member (section 12.6.2.2).
bool LocalApic::answers_to(u32 destination, bool is_logical) const {
    const auto is_in_cluster = [&](unsigned members, u32 own) {
        return destination >> members == own >> members &&
               (destination & own & low_bits(members)) != 0;
    };
    if (!is_logical) {
        return destination == id_;
    }
    if (mode_ == Mode::x2apic) {
        return is_in_cluster(wide_cluster_size, id_ / wide_cluster_size << wide_cluster_size |
                                                    bit(id_ % wide_cluster_size));
    }
    return is_in_cluster(is_flat_ ? short_id.width : cluster_size, logical_id_);
}

bool LocalApic::wait_until_idle() const {
    for (unsigned polls = 0; polls < max_busy_polls; ++polls) {
        if ((read(Register::command) & busy) == 0) {
            return true;
        }
        relax();
    }
    return false;
}

void LocalApic::send(u32 destination, u32 command) {
    if (mode_ == Mode::x2apic) {
        write(Register::command, wide_destination.place(destination) | command);
    } else if (mode_ == Mode::memory_mapped && wait_until_idle()) {
        // The guest may be between the two writes that send an IPI of its own.
        const u32 guests = read(Register::destination);
        write(Register::destination, short_id.place(destination));
        write(Register::command, command);
        wait_until_idle();
        write(Register::destination, guests);
    }
}

void LocalApic::send_nmi(const LocalApic& target) {
    send(target.id_, command_nmi);
}

void LocalApic::send_startup(const LocalApic& target) {
    if (!backend().emulate_startup(target.cpu_)) {
        send(target.id_, command_startup);
    }
}

void LocalApic::send_interrupt(u32 destination, u32 entry) {
    send(destination, command_fixed | (entry & (vector.mask() | logical)));
}

void LocalApic::reset() {
    write(Register::timer_vector, masked);
    write(Register::timer_count, 0);
    write(Register::task_priority, 0);
    write(Register::spurious_vector, spurious_at_reset);
}

} // namespace uw
