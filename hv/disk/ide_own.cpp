// The hypervisor's own requests. They go by PIO, which every device can do in any mode, and with
// the device's interrupt off. The guest gets the channel back after each, as it had left it.
#include "hv/disk/ide_channel.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::disk {
namespace {

using namespace ata::status;
using Kind = OwnRequest::Kind;

constexpr u64 poll_microseconds = 20;
constexpr unsigned sectors_a_poll = 8;
constexpr u64 patience_seconds = 31; // A disk may have to spin up.
constexpr u64 quick_command_milliseconds = 50;
constexpr u64 reset_microseconds = 5;

} // namespace

void IdeChannel::submit(OwnRequest& request) {
    request.append_to(waiting_);
    disks_.poll_by(0);
}

bool IdeChannel::is_available() {
    if (is_lent()) {
        return true;
    }
    if ((control_ & ata::control::reset) != 0) {
        return false;
    }
    const u8 status = await_status();
    catch_up(request_.cpu, status);
    return !is_at_work(status);
}

void IdeChannel::poll() {
    if (is_lent()) {
        if (const auto outcome = advance_own()) {
            OwnRequest::Owner* owner = loan_.request->owner;
            give_back();
            owner->own_request_ended(*outcome);
        }
    }
    if (!is_lent() && waiting_ != nullptr && is_available()) {
        lend();
        start_own(*std::exchange(waiting_, waiting_->next));
    }
    if (is_lent() || waiting_ != nullptr) {
        disks_.poll_by(now() + clock_.microseconds(poll_microseconds));
    }
}

// A command leaves its results in the registers.
void IdeChannel::note_results() {
    if (is_absent(peek_status())) {
        return; // What the guest has written may yet be meant for the other device.
    }
    x86::out(ports_.control.start, control_ & ata::control::no_interrupt);
    for (const ata::Register name : {ata::count, ata::lba_low, ata::lba_middle, ata::lba_high}) {
        task_.amend(name, x86::in(ports_.task.start + name));
    }
}

void IdeChannel::lend() {
    loan_ = {};
    loan_.status = peek_status();
    if (phase_ == Phase::idle) {
        loan_.error = x86::in(ports_.task.start + ata::features);
        note_results();
        phase_ = Phase::lent;
    }
    disks_.note_own_request(true);
    halt_engine();
    x86::out(ports_.control.start, ata::control::no_interrupt);
}

void IdeChannel::start_own(OwnRequest& request) {
    loan_.request = &request;
    loan_.rest = request.buffer;
    loan_.deadline = now() + clock_.seconds(patience_seconds);
    loan_.is_issued = issue_own();
}

// False if its device is still busy with a reset.
bool IdeChannel::issue_own() const {
    const OwnRequest& request = *loan_.request;
    const bool moves_data = request.kind == Kind::read || request.kind == Kind::write;
    const u64 sector = moves_data ? request.sector : 0;
    const u32 sectors = request.buffer.size() / sector_size;
    const bool is_48_bit = sector + sectors >= bit(28);
    const auto codes = std::to_array({is_48_bit ? ata::read_sectors_48 : ata::read_sectors,
                                      is_48_bit ? ata::write_sectors_48 : ata::write_sectors,
                                      ata::flush_cache, ata::identify_device});
    ata::TaskFile task;
    task.write(ata::device, request.device != first_device_ ? ata::second_device : 0);
    const bool fits = task.set_place(sector, sectors, is_48_bit);
    if (!select(task)) {
        return false;
    }
    issue(task, fits ? codes[static_cast<size_t>(request.kind)] : ata::nop, is_48_bit);
    return true;
}

// Gives the outcome, once there is one.
std::optional<bool> IdeChannel::advance_own() {
    OwnRequest& request = *loan_.request;
    loan_.is_issued = loan_.is_issued || issue_own();
    for (unsigned count = 0; loan_.is_issued && count <= sectors_a_poll; ++count) {
        await_status();
        const u8 status = x86::in(ports_.task.start + ata::command);
        if (!is_at_work(status)) {
            const bool succeeded = loan_.rest.empty() && is_success(status);
            if (succeeded && request.kind == Kind::measure) {
                request.sector = ata::capacity_in(request.buffer);
            }
            return succeeded;
        }
        if ((status & busy) != 0 || loan_.rest.empty()) {
            break;
        }
        const auto sector = loan_.rest.first(sector_size);
        request.kind == Kind::write ? x86::out_words(ports_.task.start, sector)
                                    : x86::in_words(ports_.task.start, sector);
        loan_.rest = loan_.rest.subspan(sector_size);
    }
    if (now() < loan_.deadline) {
        return std::nullopt;
    }
    reset_devices();
    return false;
}

void IdeChannel::give_back() {
    const Loan loan = std::exchange(loan_, {});
    disks_.note_own_request(false);
    phase_ = phase_ == Phase::lent || loan.command ? Phase::idle : phase_;
    if (loan.owes_reset) {
        reset_devices();
    } else {
        x86::out(ports_.task.start + ata::device, task_.last(ata::device));
        if (const u8 status = await_status();
            !is_at_work(status) && ((status ^ loan.status) & error) != 0) {
            run_at_once(task_, (loan.status & error) != 0 ? ata::nop : ata::check_power_mode,
                        ata::control::no_interrupt);
        }
        load(task_, true);
    }
    x86::out(ports_.control.start, control_);

    if (loan.command) {
        run_direct(request_.cpu, *loan.command);
    }
    if (loan.verdict) {
        carry_out(request_, *loan.verdict);
    }
}

// For a command that moves no data, and needs no medium.
void IdeChannel::run_at_once(const ata::TaskFile& task, u8 code, u8 control) const {
    x86::out(ports_.control.start, control);
    issue(task, code, false);
    const Ticks deadline = now() + clock_.milliseconds(quick_command_milliseconds);
    while (is_at_work(await_status()) && now() < deadline) {
        relax();
    }
    if ((control & ata::control::no_interrupt) != 0) {
        x86::in(ports_.task.start + ata::command); // Or it would interrupt as soon as it may.
    }
}

void IdeChannel::reset_devices() const {
    x86::out(ports_.control.start, ata::control::reset | ata::control::no_interrupt);
    for (const Ticks end = now() + clock_.microseconds(reset_microseconds); now() < end;) {
        relax();
    }
    x86::out(ports_.control.start, control_);
}

} // namespace uw::disk
