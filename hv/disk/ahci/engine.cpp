// AHCI 1.3.1, sections 10.1.2, 10.3 and 10.4.2.
#include "hv/disk/ahci/engine.hpp"

#include "hv/disk/ata.hpp"

namespace uw::disk::ahci {
namespace {

constexpr u64 stop_milliseconds = 1000; // Half for the list, and half for the frames.
constexpr u64 reset_milliseconds = 2;
constexpr u64 link_milliseconds = 1000;

} // namespace

void Engine::enter(Phase phase, u64 milliseconds) {
    phase_ = phase;
    deadline_ = now() + clock_.milliseconds(milliseconds);
}

void Engine::change(u32 set, u32 cleared) const {
    write(reg::command,
          (read(reg::command) & ~(cleared | command::override_busy | command::link_power)) | set);
}

void Engine::configure(u32 bits) const {
    const u32 wanted = command::settings | command::link_power |
                       (phase_ == Phase::stopped ? command::override_busy : 0);
    change(bits & wanted, command::settings);
}

bool Engine::is_ours() const {
    return read(reg::list) == address_of(page_.data()) && read(reg::list + 4) == 0 &&
           (read(reg::command) & command::receive) != 0;
}

bool Engine::was_reset_by_another() const {
    return (phase_ == Phase::stopped || phase_ == Phase::running) && hardware_.is_present() &&
           !is_ours();
}

bool Engine::has_link() const {
    return detection.get(read(reg::link_status)) == link_up &&
           detection.get(read(reg::link_control)) == 0;
}

bool Engine::is_drive_ready() const {
    return has_link() &&
           (read(reg::task_file) & (ata::status::busy | ata::status::data_request)) == 0;
}

void Engine::stop() {
    if (phase_ != Phase::stopping) {
        wants_reset_ = wants_reset_ || phase_ == Phase::resetting;
        enter(Phase::stopping, stop_milliseconds);
        change(0, command::start);
    }
}

void Engine::reset() {
    stop();
    wants_reset_ = true;
}

bool Engine::start() {
    if (phase_ == Phase::stopped && hardware_.is_present() && is_drive_ready()) {
        write(reg::interrupts, interrupt::fatal); // So any that is seen from now on is new.
        change(command::start, 0);
        phase_ = Phase::running;
    }
    return phase_ == Phase::running && hardware_.is_present();
}

bool Engine::advance() {
    if (phase_ == Phase::foreign) {
        enter(Phase::stopping, stop_milliseconds);
    }
    if (!is_changing() || !hardware_.is_present() ||
        (hardware_.read(host::control) & host::reset) != 0) {
        return false;
    }
    if (phase_ == Phase::stopping) {
        return finish_stopping();
    }
    if (phase_ == Phase::resetting) {
        if (now() < deadline_) {
            return false;
        }
        write(reg::link_control, read(reg::link_control) & ~detection.mask());
        enter(Phase::linking, link_milliseconds);
    }
    if (!has_link() && now() < deadline_) {
        return false;
    }
    write(reg::link_errors, ~u32{0}); // Or the port would not take the drive's first frame.
    phase_ = Phase::stopped;
    return true;
}

// A port that will not stop is reset, which may help.
bool Engine::finish_stopping() {
    if (const u32 control = hardware_.read(host::control); (control & host::ahci_enabled) == 0) {
        hardware_.write(host::control, control | host::ahci_enabled);
    }
    const auto has_stopped = [&](u32 wish, u32 state) {
        change(0, wish);
        return (read(reg::command) & state) == 0;
    };
    const bool needs_memory = !is_ours();
    if (!has_stopped(command::start, command::running) ||
        (needs_memory && !has_stopped(command::receive, command::receiving))) {
        if (now() < deadline_) {
            return false;
        }
        wants_reset_ = true;
    }
    if (needs_memory) {
        for (const auto& [offset, memory] :
             {std::pair{reg::list, page_}, {reg::frames, received()}}) {
            write(offset, address_of(memory.data()));
            write(offset + 4, 0);
        }
        change(command::receive, 0);
    }
    if (!std::exchange(wants_reset_, false)) {
        phase_ = Phase::stopped;
        return true;
    }
    change(command::power, 0);
    write(reg::link_control, (read(reg::link_control) & ~detection.mask()) | link_reset);
    enter(Phase::resetting, reset_milliseconds);
    return false;
}

void Engine::load(u32 slot, u16 flags, const Table& start, std::span<u8> table,
                  std::span<const Range> regions) {
    std::memcpy(table.data(), &start, sizeof start);
    Region* next = pointer_to<Region>(address_of(&table[sizeof start]));
    for (const Range region : regions) {
        *next++ = {region.start, 0, static_cast<u32>(region.size - 1)};
    }
    pointer_to<Header>(address_of(page_.data()))[slot] = {
        .flags = static_cast<u16>(flags | sizeof(Frame) / sizeof(u32)),
        .regions = static_cast<u16>(regions.size()),
        .table = address_of(table.data())};
}

void Engine::issue(u32 slots, bool are_queued) const {
    order_accesses();
    if (are_queued) {
        write(reg::active, slots);
    }
    write(reg::issued, slots);
}

u32 Engine::bytes_moved(u32 slot) const {
    return pointer_to<volatile Header>(address_of(page_.data()))[slot].bytes_moved;
}

} // namespace uw::disk::ahci
