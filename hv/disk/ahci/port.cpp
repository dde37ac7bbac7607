// A port's registers, and how they are saved and restored.
#include "hv/disk/ahci/port.hpp"

namespace uw::disk::ahci {
namespace {

constexpr u32 engine_bits = command::start | command::receive;
constexpr u64 drain_milliseconds = 250; // The guest allows twice that.

} // namespace

Port::Port(const Surroundings& surroundings, Hardware& hardware, DmaArea& area, UwDisk place)
    : QueuedMediator(surroundings, hardware, area),
      engine_(hardware, surroundings.clock, area, place.port),
      reach_((hardware.read(host::capabilities) & host::wide_addresses) != 0 ? ~u64{0} : bit(32)),
      slots_(low_bits(host::last_slot.get(hardware.read(host::capabilities)) + 1)),
      really_enabled_(engine_.read(reg::enabled)) {
    for (const u32 half : {0, 4}) {
        set_half(guest_.list, half, engine_.read(reg::list + half));
        set_half(guest_.frames, half, engine_.read(reg::frames + half));
    }
    guest_.enabled = really_enabled_;
    guest_.command = engine_.read(reg::command) & engine_bits;
    guest_.task_file = engine_.read(reg::task_file);
    units_.push_back({around_.disks.add_device(*this, place)});
}

// What is not listed reads as zero. So there is no port multiplier, and the drive is never put to
// sleep by its pin.
u32 Port::read(u32 offset) {
    switch (offset) {
    case reg::list:
    case reg::list + 4:
        return half_of(guest_.list, offset);
    case reg::frames:
    case reg::frames + 4:
        return half_of(guest_.frames, offset);
    case reg::interrupts:
        poll();
        return guest_.interrupts;
    case reg::enabled:
        return guest_.enabled;
    case reg::command:
        return read_command();
    case reg::task_file:
        poll();
        return guest_.is_task_file_real ? engine_.read(offset) : guest_.task_file;
    case reg::active:
        poll();
        return guest_.active;
    case reg::issued:
        poll();
        return guest_.issued;
    case reg::signature:
    case reg::link_status:
    case reg::link_control:
    case reg::link_errors:
    case reg::notifications:
        return engine_.read(offset);
    default:
        return 0;
    }
}

// The list runs for as long as the drive may touch the guest's memory.
u32 Port::read_command() {
    poll();
    constexpr u32 emulated =
        engine_bits | command::running | command::receiving | command::current_slot.mask();
    const bool is_running = (guest_.command & command::start) != 0 || stop_by_ != never;
    return (engine_.read(reg::command) & ~emulated) | guest_.command |
           command::current_slot.place(guest_.current_slot) | (is_running ? command::running : 0) |
           ((guest_.command & command::receive) != 0 ? command::receiving : 0);
}

void Port::write(u32 offset, u32 value) {
    const bool is_started = (guest_.command & command::start) != 0;
    switch (offset) {
    case reg::list:
    case reg::list + 4:
        set_half(guest_.list, offset, value);
        guest_.list &= -list_size;
        break;
    case reg::frames:
    case reg::frames + 4:
        set_half(guest_.frames, offset, value);
        guest_.frames &= -received::size;
        break;
    case reg::interrupts:
        // Only what has been gathered is cleared, or an error could go unnoticed.
        if (!is_lent()) {
            engine_.write(offset,
                          value & guest_.interrupts & ~(mine() != 0 ? interrupt::fatal : 0));
        }
        guest_.interrupts &= ~value;
        break;
    case reg::enabled:
        guest_.enabled = value;
        enable_interrupts();
        break;
    case reg::command:
        write_command(value);
        break;
    case reg::link_control:
        write_link_control(value);
        break;
    case reg::link_errors:
    case reg::notifications:
        engine_.write(offset, value);
        break;
    case reg::active:
        guest_.active |= is_started ? value & slots_ : 0;
        break;
    case reg::issued:
        guest_.issued |= is_started ? value & slots_ : 0;
        poll();
        break;
    default:
        break;
    }
}

void Port::write_command(u32 value) {
    if ((std::exchange(guest_.command, value & engine_bits) & ~value & command::start) != 0) {
        stop();
    }
    poll();
    engine_.configure(value);
    if ((value & command::override_busy) != 0) {
        guest_.is_task_file_real = !is_lent();
    }
}

void Port::stop() {
    abandon();
    guest_.active = guest_.issued = guest_.current_slot = 0;
    guest_.is_halted = false;
    stop_by_ = std::min(stop_by_, now() + around_.clock.milliseconds(drain_milliseconds));
}

// Whatever was at the drive is lost with the link.
void Port::write_link_control(u32 value) {
    if (detection.get(value | engine_.read(reg::link_control)) != 0) {
        end_loan();
        engine_.stop();
        guest_.is_task_file_real = true;
        guest_.refused_tag.reset();
        is_drive_stuck_ = is_identity_known_ = false;
    }
    engine_.write(reg::link_control, value);
    poll();
}

void Port::reset() {
    stop();
    work_ = Work::none;
    engine_.stop();
    guest_ = {.list = guest_.list, .frames = guest_.frames, .refused_tag = std::nullopt};
    really_enabled_ = 0;
    is_drive_stuck_ = is_identity_known_ = owes_interrupt_ = false;
    schedule();
}

void Port::reconfigured() {
    if (engine_.was_reset_by_another()) {
        reset();
    }
}

void Port::gather_interrupts(u32 real) {
    guest_.interrupts = (guest_.interrupts & ~interrupt::of_link) | real;
}

// An answer raises the interrupt of a command that moves no data, whatever it stands for.
void Port::enable_interrupts() {
    constexpr u32 of_commands = interrupt::pio_setup | interrupt::device_bits;
    const u32 wanted =
        is_lent() || engine_.is_resetting()
            ? 0
            : guest_.enabled | ((guest_.enabled & of_commands) != 0 ? interrupt::registers : 0);
    if (hardware_.is_present() && std::exchange(really_enabled_, wanted) != wanted) {
        engine_.write(reg::enabled, wanted);
    }
}

// A command that was held is still issued, and so is taken again.
void Port::save(size_t moment) {
    Saved& saved =
        saved_[moment] = {guest_, hardware_.read(host::control), engine_.read(reg::command),
                          engine_.read(reg::link_control), engine_.has_link()};
    if (guest_.is_task_file_real && saved.had_link) {
        saved.guest.task_file = engine_.read(reg::task_file);
        saved.guest.is_task_file_real = false;
    }
}

void Port::restore(size_t moment) {
    const Saved& saved = saved_[moment];
    guest_ = saved.guest;
    if (saved.host_control != Hardware::absent) {
        hardware_.write(host::control, (saved.host_control & ~host::reset) | host::ahci_enabled);
        engine_.configure(saved.settings & command::settings);
        if (!engine_.is_resetting() && engine_.read(reg::link_control) != saved.link_control) {
            engine_.stop();
            engine_.write(reg::link_control, saved.link_control);
        }
    }
    if (saved.had_link && (std::exchange(is_drive_stuck_, false) || !engine_.has_link())) {
        engine_.reset();
    }
    engine_.write(reg::link_errors, ~u32{0});
    engine_.write(reg::interrupts, ~u32{0});
    std::ranges::fill(engine_.received(), 0);
    owes_interrupt_ = saved.had_link && is_interrupting();
    stop_by_ = mine() != 0 ? stop_by_ : never;
    resume();
}

} // namespace uw::disk::ahci
