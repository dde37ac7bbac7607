// Brings a channel to rest, and saves and restores it.
#include "hv/disk/ide_channel.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::disk {
namespace {

using namespace ata::status;

constexpr u64 drain_seconds = 2;
constexpr u64 reset_seconds = 31;

} // namespace

bool IdeChannel::is_quiet() {
    return !is_lent() && is_available() && !pieces_.is_on &&
           (phase_ != Phase::idle || (engine_ & engine_start) == 0);
}

// A transfer gets time to end by itself. One that waits for the guest is reset at once.
bool IdeChannel::settle() {
    if (phase_ > Phase::direct && phase_ != Phase::lent) {
        end(request_.cpu, false);
    }
    if (is_lent()) {
        return false;
    }
    if ((control_ & ata::control::reset) != 0) {
        write_control(request_.cpu, ata::control::no_interrupt);
    }
    if (!is_available()) {
        const bool moves_by_itself =
            (peek_status() & busy) != 0 ||
            (x86::in(ports_.engine.start + engine_status) & engine_active) != 0;
        if (settle_by_ == never) {
            settle_by_ = now() + (moves_by_itself ? clock_.seconds(drain_seconds) : 0);
        }
        if (now() < settle_by_) {
            return false;
        }
        if (!std::exchange(has_reset_to_settle_, true)) {
            stop_engine(0);
            reset_devices();
            end(request_.cpu, false);
            settle_by_ = now() + clock_.seconds(reset_seconds);
            return false;
        }
        // The device is dead, and the owners of these would wait for ever.
        for (OwnRequest* next = std::exchange(waiting_, nullptr); next != nullptr;) {
            std::exchange(next, next->next)->owner->own_request_ended(false);
        }
    }
    stop_engine(0);
    return waiting_ == nullptr;
}

void IdeChannel::save(size_t moment) {
    if (phase_ == Phase::idle) {
        note_results();
        x86::out(ports_.control.start, control_);
    }
    saved_[moment] = {.task = task_,
                      .table = guest_table_,
                      .multiples = multiples_,
                      .control = control_,
                      .engine = engine_,
                      .status = peek_status(),
                      .engine_status =
                          static_cast<u8>(x86::in(ports_.engine.start + engine_status)),
                      .has_command = phase_ != Phase::idle,
                      .command = request_.command};
}

void IdeChannel::restore(size_t moment) {
    const Saved& saved = saved_[moment];
    for (unsigned index = 0; const u8 multiple : saved.multiples) {
        ata::TaskFile task;
        task.write(ata::device, index != 0 ? ata::second_device : 0);
        task.write(ata::count, multiple);
        if (multiple != 0) { // A reset may have undone it too.
            run_at_once(task, ata::set_multiple_mode, ata::control::no_interrupt);
        }
        ++index;
    }
    task_ = saved.task;
    guest_table_ = saved.table;
    multiples_ = saved.multiples;
    control_ = saved.control;
    engine_ = saved.engine;
    settle_by_ = never;
    has_reset_to_settle_ = false;

    // A command that does nothing leaves the status as it was, and raises the interrupt again.
    x86::out(ports_.task.start + ata::device, task_.last(ata::device));
    const u8 status = x86::in(ports_.task.start + ata::command);
    x86::out(ports_.engine.start + engine_status,
             saved.engine_status | engine_error | engine_interrupt);
    const bool had_interrupt = (saved.engine_status & engine_interrupt) != 0;
    if (had_interrupt || ((status ^ saved.status) & error) != 0) {
        run_at_once(task_, (saved.status & error) != 0 ? ata::nop : ata::check_power_mode,
                    had_interrupt ? control_ : ata::control::no_interrupt);
    }
    load(task_, true);
    x86::out(ports_.control.start, control_);
    if (saved.has_command) {
        take_command(boot_cpu, saved.command);
    }
}

} // namespace uw::disk
