#include "hv/disk/ide_channel.hpp"

#include "hv/x86/instructions.hpp"

#include <bit>
#include <cstring>

namespace uw::disk {
namespace {

using namespace ata::status;

constexpr u32 table_alignment = 4;
constexpr unsigned reads_until_valid = 4; // The status means nothing for the first 400 ns.

} // namespace

bool IdeChannel::take_over(const Ports& ports, u32 pci_function, unsigned index) {
    const auto numbers =
        disks_.add(*this, {devices_on_a_channel, 1}, {pci_function, index * devices_on_a_channel});
    if (!numbers) {
        return false;
    }
    ports_ = ports;
    first_device_ = numbers->device;
    request_.slot = numbers->slot;
    request_.mediator = this;
    task_.write(ata::device, x86::in(ports_.task.start + ata::device));
    x86::out(ports_.engine.start + engine_command, 0);
    return true;
}

u32 IdeChannel::read_data(unsigned size) {
    u32 value = ~u32{0};
    if (phase_ == Phase::exchanging) {
        exchange(value, size, Op::read);
    } else if (phase_ == Phase::direct) {
        value = read_direct(size);
    } else if (!is_kept_back()) {
        value = x86::in(ports_.task.start, size);
    }
    return value;
}

void IdeChannel::write_data(u32 value, unsigned size) {
    if (phase_ == Phase::exchanging) {
        exchange(value, size, Op::write);
    } else if (!is_kept_back()) {
        x86::out(ports_.task.start, value, size);
    }
}

// A busy device answers every register with its status.
u8 IdeChannel::read_task(CpuId cpu, ata::Register name) {
    const u16 port = ports_.task.start + name;
    if (phase_ == Phase::lent && name != ata::command) {
        return name == ata::features ? loan_.error : task_.last(name);
    }
    return name == ata::command || is_kept_back() ? read_status(cpu, port) : x86::in(port);
}

u8 IdeChannel::read_status(CpuId cpu, u16 port) {
    if (phase_ > Phase::running) [[unlikely]] {
        if (phase_ == Phase::direct) {
            return notice_direct(x86::in(port));
        }
        if (phase_ == Phase::lent) {
            return loan_.owes_reset ? busy : loan_.status;
        }
        if (phase_ == Phase::exchanging && !is_lent()) {
            return x86::in(port) | data_request; // Which takes the interrupt back.
        }
        return ready | (phase_ == Phase::held ? busy : data_request);
    }
    const u8 status = x86::in(port);
    notice(cpu, status);
    return status;
}

u8 IdeChannel::peek_status() const {
    return x86::in(ports_.control.start);
}

// For just after a command, or a change of device.
u8 IdeChannel::await_status() const {
    for (unsigned reads = 0; reads < reads_until_valid; ++reads) {
        peek_status();
    }
    return peek_status();
}

// False if a device is at work. It might get done in the middle of `issue`, and then run the
// command with some registers as they were before.
[[gnu::noinline]] bool IdeChannel::select(const ata::TaskFile& task) const {
    if (is_at_work(peek_status())) {
        return false;
    }
    x86::out(ports_.task.start + ata::device, task.last(ata::device));
    return !is_at_work(await_status());
}

// A device ignores what comes while it is busy, but for DEVICE RESET.
void IdeChannel::write_task(CpuId cpu, ata::Register name, u8 value) {
    if (!is_free(cpu) &&
        (phase_ != Phase::direct || name != ata::command || value != ata::device_reset)) {
        return;
    }
    if (name == ata::command) {
        take_command(cpu, value);
        return;
    }
    task_.write(name, value);
    if (!is_lent()) {
        x86::out(ports_.task.start + name, value);
    }
}

void IdeChannel::write_control(CpuId cpu, u8 value) {
    control_ = value;
    if (!is_lent()) {
        x86::out(ports_.control.start, value);
    }
    if ((value & ata::control::reset) != 0) {
        loan_.owes_reset = is_lent();
        task_ = {};
        end(cpu, false);
    }
}

u8 IdeChannel::read_engine(unsigned offset) const {
    if (engine_table.contains(offset)) {
        return guest_table_[offset - engine_table.start];
    }
    return offset == engine_command ? engine_ : x86::in(ports_.engine.start + offset);
}

void IdeChannel::write_engine(CpuId cpu, unsigned offset, u8 value) {
    if (engine_table.contains(offset)) {
        guest_table_[offset - engine_table.start] =
            offset == engine_table.start ? value & -table_alignment : value;
    } else if (offset == engine_command) {
        take_engine_command(cpu, value & (engine_start | engine_to_memory));
    } else {
        x86::out(ports_.engine.start + offset, value);
    }
}

bool IdeChannel::answer_at_once(exits::PortAccess access, u64& rax) {
    const auto give = [&](u8 value) {
        std::memcpy(&rax, &value, sizeof value);
        return true;
    };
    const u64 name = access.port - ports_.task.start;
    if (name <= ata::command) {
        if (phase_ != Phase::idle || access.size != 1 || name == ata::data) {
            return false;
        }
        if (!access.write) {
            return give(x86::in(access.port));
        }
        if (name == ata::command) {
            const bool awaits = ata::kind_of(rax).is_dma && (engine_ & engine_start) == 0;
            if (awaits) {
                take_command(boot_cpu, rax); // Its CPU is the one that starts the engine.
            }
            return awaits;
        }
        task_.write(static_cast<ata::Register>(name), rax);
        x86::out(access.port, rax);
        return true;
    }
    if (access.port == ports_.control.start) {
        return (phase_ != Phase::running || request_.seen_by == 0) && access.size == 1 &&
               !access.write && give(read_status(boot_cpu, access.port));
    }
    const u64 offset = access.port - ports_.engine.start;
    if (offset == engine_command && access.size == 1) {
        if (!access.write) {
            return give(engine_);
        }
        if ((rax & engine_start) == 0) {
            stop_engine(rax & engine_to_memory);
            return true;
        }
        return start_unseen(rax & (engine_start | engine_to_memory));
    }
    if (offset == engine_table.start && access.size == engine_table.size && access.write) {
        guest_table_ =
            std::bit_cast<decltype(guest_table_)>(static_cast<u32>(rax) & -table_alignment);
        return true;
    }
    return false;
}

// A bad table is left to the ordinary way, which raises the alert.
[[gnu::noinline]] bool IdeChannel::start_unseen(u8 value) {
    if (phase_ != Phase::awaiting || disks_.has_clients() ||
        !try_to_copy_table(request_.sectors * sector_size)) {
        return false;
    }
    engine_ = value;
    phase_ = Phase::running;
    issue(task_, request_.command, kind_.is_48_bit);
    start_engine(direction_);
    return true;
}

void IdeChannel::stop_engine(u8 direction) {
    engine_ = direction;
    x86::out(ports_.engine.start + engine_command, direction);
}

// The guest's view of the engine stays as it is.
void IdeChannel::halt_engine() const {
    x86::out(ports_.engine.start + engine_command, engine_ & engine_to_memory);
}

// The guest need not have looked at the status.
bool IdeChannel::is_free(CpuId cpu) {
    if (phase_ == Phase::running || phase_ == Phase::direct) [[unlikely]] {
        catch_up(cpu, peek_status());
    }
    return phase_ == Phase::idle || (phase_ == Phase::lent && !loan_.owes_reset);
}

[[gnu::noinline]] void IdeChannel::catch_up(CpuId cpu, u8 status) {
    if (phase_ == Phase::direct) {
        notice_direct(status);
    } else if (!is_at_work(status)) {
        notice(cpu, status & ~(busy | data_request)); // Which a channel with no device shows.
    }
}

void IdeChannel::notice(CpuId cpu, u8 status) {
    if (phase_ == Phase::running && (status & (busy | data_request)) == 0) {
        const bool engine_failed =
            kind_.is_dma && (x86::in(ports_.engine.start + engine_status) & engine_error) != 0;
        end(cpu, is_success(status) && !engine_failed);
    }
}

[[gnu::noinline]] void IdeChannel::end(CpuId cpu, bool succeeded) {
    phase_ = is_lent() ? Phase::lent : Phase::idle;
    pieces_.is_on = false;
    loan_.command.reset();
    loan_.verdict.reset();
    disks_.end(cpu, request_, succeeded);
}

[[gnu::noinline]] void IdeChannel::take_command(CpuId cpu, u8 code) {
    kind_ = ata::kind_of(code);
    if (!kind_.op && take_direct(cpu, code)) {
        return;
    }
    const bool has_place = kind_.op == Op::read || kind_.op == Op::write;
    const auto sector = has_place ? task_.sector(kind_.is_48_bit) : std::nullopt;
    request_.device = first_device_ + selected();
    request_.op = has_place && !sector ? Op::other : kind_.op.value_or(Op::other);
    request_.command = code;
    request_.sector = guest_sector_ = sector.value_or(0);
    request_.sectors = has_place ? task_.sectors(kind_.is_48_bit) : 0;
    request_.memory = {};
    request_.cpu = cpu;
    direction_ = kind_.op == Op::read ? engine_to_memory : 0;

    phase_ = kind_.is_dma ? Phase::awaiting : Phase::held;
    if (!kind_.is_dma) {
        disks_.submit(request_);
    } else if ((engine_ & engine_start) != 0) {
        submit_with_table(cpu);
    }
}

// A request has one table: once it is stopped, its engine does not start again.
void IdeChannel::take_engine_command(CpuId cpu, u8 value) {
    if ((value & engine_start) == 0) {
        stop_engine(value);
    } else if ((std::exchange(engine_, value) & engine_start) != 0) {
        return;
    } else if (phase_ == Phase::awaiting) {
        submit_with_table(cpu);
    } else if (!is_lent() && (is_free(cpu) || phase_ == Phase::direct ||
                              (phase_ == Phase::running && !kind_.is_dma))) {
        start_engine_for_guest(cpu);
    }
}

// For a command that is no DMA request, so that only the guest's table tells how much moves.
// Each such command halts the engine and comes here anew: a checkpoint may have sealed the pages of
// a table that was admitted earlier.
[[gnu::noinline]] void IdeChannel::start_engine_for_guest(CpuId cpu) {
    const u8 direction = engine_ & engine_to_memory;
    if ((engine_ & engine_start) != 0 && copy_table(cpu, std::nullopt) &&
        (direction == 0 || disks_.admit_dma(cpu, table_.regions()))) {
        start_engine(direction);
    }
}

[[gnu::noinline]] void IdeChannel::submit_with_table(CpuId cpu) {
    phase_ = Phase::held;
    if (!copy_table(cpu, request_.sectors * sector_size)) {
        carry_out(request_, Verdict::fail);
        return;
    }
    request_.memory = table_.regions();
    request_.cpu = cpu;
    disks_.submit(request_);
}

bool IdeChannel::try_to_copy_table(std::optional<u64> size) {
    x86::out(ports_.engine.start + engine_command, 0);
    return table_.copy(std::bit_cast<u32>(guest_table_), size);
}

[[gnu::noinline]] bool IdeChannel::copy_table(CpuId cpu, std::optional<u64> size) {
    if (try_to_copy_table(size)) {
        return true;
    }
    reporter_.alert(cpu, AlertKind::disk_dma,
                    "a disk transfer was refused: its table is too short, or leads outside the "
                    "guest's RAM",
                    std::bit_cast<u32>(guest_table_));
    return false;
}

void IdeChannel::start_engine(u8 direction) const {
    x86::out(ports_.engine.start + engine_table.start, table_.address(), engine_table.size);
    x86::out(ports_.engine.start + engine_command, direction);
    x86::out(ports_.engine.start + engine_command, direction | engine_start);
}

void IdeChannel::carry_out(Request& request, Verdict verdict) {
    if (is_lent()) {
        loan_.verdict = verdict;
        return;
    }
    if (pieces_.is_on) {
        finish_piece(verdict);
        return;
    }
    const bool has_place = request.op == Op::read || request.op == Op::write;
    if (verdict == Verdict::in_pieces && has_place && !kind_.is_dma && begin_pieces()) {
        return;
    }
    phase_ = Phase::running;
    ata::TaskFile task = task_;
    if (verdict != Verdict::pass ||
        (has_place && request.sector != guest_sector_ &&
         !task.set_place(request.sector, request.sectors, kind_.is_48_bit)) ||
        !select(task)) {
        interrupt_guest(verdict == Verdict::complete && (kind_.is_dma || !has_place));
        return;
    }
    if (!kind_.is_dma) {
        halt_engine();
    }
    issue(task, request.command, kind_.is_48_bit);
    if (!kind_.is_dma) {
        start_engine_for_guest(request.cpu);
    } else if ((engine_ & engine_start) != 0) {
        start_engine(direction_);
    }
}

void IdeChannel::interrupt_guest(bool succeeded) const {
    ata::TaskFile task = task_;
    task.write(ata::features, 0);
    issue(task, succeeded ? ata::check_power_mode : ata::nop, false);
}

void IdeChannel::load(const ata::TaskFile& task, bool is_48_bit) const {
    const u16 base = ports_.task.start;
    x86::out(base + ata::device, task.last(ata::device));
#pragma GCC unroll 5
    for (const ata::Register name :
         {ata::features, ata::count, ata::lba_low, ata::lba_middle, ata::lba_high}) {
        if (is_48_bit) {
            x86::out(base + name, task.earlier(name));
        }
        x86::out(base + name, task.last(name));
    }
}

// All registers are written anew, since the device changes them as it works.
void IdeChannel::issue(const ata::TaskFile& task, u8 code, bool is_48_bit) const {
    load(task, is_48_bit);
    x86::out(ports_.task.start + ata::command, code);
}

} // namespace uw::disk
