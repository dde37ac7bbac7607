#include "hv/disk/queued/mediator.hpp"

namespace uw::disk {
namespace {

constexpr u64 shortest_pause_microseconds = 20;
constexpr u64 longest_pause_microseconds = 1000;
constexpr u64 drain_seconds = 2;
constexpr u64 reset_seconds = 31;

// Calls `visit(address, done, size)` for each part of these bytes, until a call returns false.
template <class Visit>
bool for_each_part(const Transfer& transfer, Range bytes, Visit visit) {
    u64 done = 0;
    for (u64 skip = bytes.start; const Range region : transfer.regions) {
        const u64 skipped = std::min(skip, region.size);
        const u64 size = std::min(region.size - skipped, bytes.size - done);
        if (size != 0 && !visit(Physical{region.start + skipped}, done, size)) {
            return false;
        }
        skip -= skipped;
        done += size;
    }
    return done == bytes.size;
}

[[gnu::noinline]] bool write_as_hypervisor(const Surroundings& around, Physical address,
                                           std::span<const u8> bytes) {
    return around.memory.write(around.this_cpu(), address, bytes);
}

} // namespace

QueuedMediator::QueuedMediator(const Surroundings& surroundings, Hardware& hardware, DmaArea& area)
    : around_(surroundings), hardware_(hardware), page_(area.take(dma_pages)) {}

Transfer* QueuedMediator::take() {
    Transfer* transfer = around_.transfers.take();
    if (transfer != nullptr) {
        mine_ |= bit(transfer->index);
        transfer->request.mediator = this;
        transfer->stage = Stage::held;
        move(*transfer, Stage::held);
    }
    return transfer;
}

void QueuedMediator::move(Transfer& transfer, Stage stage) {
    stages_[static_cast<size_t>(transfer.stage)] &= ~bit(transfer.index);
    stages_[static_cast<size_t>(stage)] |= bit(transfer.index);
    transfer.stage = stage;
    note_progress();
}

void QueuedMediator::give_back(Transfer& transfer) {
    stages_[static_cast<size_t>(transfer.stage)] &= ~bit(transfer.index);
    mine_ &= ~bit(transfer.index);
    around_.transfers.give_back(transfer);
}

void QueuedMediator::ask_clients(Transfer& transfer, size_t unit) {
    Request& request = transfer.request;
    request.device = units_[unit].device;
    if (request.sectors != 0 && !request.is_blank) {
        request.memory = transfer.memory();
    }
    has_seen_write_ = has_seen_write_ || request.op == Op::write;
    submit_request(transfer);
}

void QueuedMediator::ask_to_discard(Transfer& transfer, size_t unit) {
    transfer.request.op = Op::write;
    transfer.request.is_blank = transfer.notes.is_discard = true;
    ask_clients(transfer, unit);
}

void QueuedMediator::submit_request(Transfer& transfer) {
    Request& request = transfer.request;
    if (transfer.notes.is_discard) {
        Range& extent = transfer.regions[0];
        request.sector = extent.start;
        request.sectors = std::min<u64>(extent.size, longest_discard);
        extent = {extent.start + request.sectors, extent.size - request.sectors};
        if (extent.size == 0) {
            transfer.regions.remove(extent);
        }
    }
    request.cpu = around_.this_cpu();
    move(transfer, Stage::held);
    around_.disks.submit(request);
}

void QueuedMediator::answer(Transfer& transfer, bool succeeded) {
    transfer.notes.is_answered = true;
    transfer.notes.has_failed = !succeeded;
    move(transfer, Stage::answer);
}

void QueuedMediator::carry_out(Request& request, Verdict verdict) {
    Transfer& transfer = around_.transfers.of(request);
    if (request.is_piece) {
        finish_piece(transfer, verdict == Verdict::complete);
    } else {
        decide(transfer, verdict);
    }
    if (!is_abandoning_) {
        dispatch();
        schedule();
    }
}

void QueuedMediator::decide(Transfer& transfer, Verdict verdict) {
    if (verdict == Verdict::in_pieces && transfer.request.is_blank) {
        transfer.notes.sectors_done = 0;
        move(transfer, Stage::piece_due);
    } else if (verdict != Verdict::pass) {
        conclude(transfer, verdict == Verdict::complete);
    } else if (transfer.notes.is_discard) {
        move(transfer, Stage::step_due);
    } else {
        move(transfer, transfer.notes.more_devices != 0 ? Stage::step_over : Stage::ready);
    }
}

void QueuedMediator::submit_piece(Transfer& transfer) {
    Request& piece = transfer.piece = transfer.request;
    piece.sector += transfer.notes.sectors_done;
    piece.sectors = std::min<u32>(piece.sectors - transfer.notes.sectors_done,
                                  Transfers::piece_pages * page_size / sector_size);
    piece.memory = around_.transfers.zeros();
    move(transfer, Stage::piece_held);
    around_.disks.submit_piece(piece);
}

void QueuedMediator::finish_piece(Transfer& transfer, bool succeeded) {
    transfer.notes.sectors_done += transfer.piece.sectors;
    if (succeeded && transfer.notes.sectors_done != transfer.request.sectors) {
        move(transfer, Stage::piece_due);
    } else {
        conclude(transfer, succeeded);
    }
}

// Its present request needs no more of the device.
void QueuedMediator::conclude(Transfer& transfer, bool succeeded) {
    if (succeeded && transfer.notes.is_discard && !transfer.regions.empty()) {
        move(transfer, Stage::step_over);
    } else {
        answer(transfer, succeeded);
    }
}

void QueuedMediator::finish_step(Transfer& transfer) {
    tell_clients(transfer, true);
    if (transfer.notes.more_devices != 0) {
        --transfer.notes.more_devices;
        ++transfer.request.device;
    }
    submit_request(transfer);
}

bool QueuedMediator::admit(const Transfer& transfer) const {
    return !transfer.notes.needs_admission ||
           around_.disks.admit_dma(around_.this_cpu(), transfer.memory());
}

void QueuedMediator::tell_clients(Transfer& transfer, bool succeeded) const {
    if (transfer.request.seen_by != 0) {
        around_.disks.end(around_.this_cpu(), transfer.request, succeeded);
    }
}

// The end of one request may make a client release another, which must not reach the device.
void QueuedMediator::abandon() {
    is_abandoning_ = true;
    step_ = nullptr;
    around_.transfers.for_each(mine_, [&](Transfer& transfer) {
        tell_clients(transfer, false);
        transfer.notes.is_orphan = true;
        if (transfer.stage != Stage::at_device) {
            give_back(transfer);
        }
    });
    is_abandoning_ = false;
    abandoned();
}

// What the guest still waits for is sent again.
void QueuedMediator::device_stopped() {
    around_.transfers.for_each(in(Stage::at_device), [&](Transfer& transfer) {
        if (transfer.notes.is_orphan) {
            give_back(transfer);
        } else {
            move(transfer, transfer.notes.is_answered ? Stage::answer : Stage::ready);
        }
    });
    is_errand_out_ = is_errand_out_ && errand_outcome_;
}

void QueuedMediator::poll() {
    reap();
    Transfers& transfers = around_.transfers;
    transfers.for_each(in(Stage::step_over), [&](Transfer& each) { finish_step(each); });
    transfers.for_each(in(Stage::piece_due), [&](Transfer& each) { submit_piece(each); });
    run_errands();
    if (!is_settling()) {
        fetch();
    }
    dispatch();
    schedule();
}

// The longer that nothing happens, the less it looks.
void QueuedMediator::schedule() {
    const Transfers::Set awaited = in(Stage::held) | in(Stage::piece_held) | in(Stage::at_device);
    if (mine_ != awaited || has_errand() || waiting_ != nullptr || wants_poll()) {
        const Clock& clock = around_.clock;
        pause_ = std::clamp(pause_ + pause_ / 4, clock.microseconds(shortest_pause_microseconds),
                            clock.microseconds(longest_pause_microseconds));
        around_.disks.poll_by(now() + pause_);
    }
}

bool QueuedMediator::is_quiet() {
    reap();
    schedule();
    return mine_ == in(Stage::held) && !has_errand();
}

// Commands get time to end by themselves.
bool QueuedMediator::settle() {
    if (!is_settling()) {
        settle_by_ = now() + around_.clock.seconds(drain_seconds);
        abandon();
    }
    poll();
    const Ticks time = now(); // Once, or the time could run out between the two tests.
    if (mine_ != 0 && time >= settle_by_ && !std::exchange(has_reset_to_settle_, true)) {
        reset_device();
        settle_by_ = time + (hardware_.is_present() ? around_.clock.seconds(reset_seconds) : 0);
    }
    return (mine_ == 0 || time >= settle_by_) && !has_errand() && waiting_ == nullptr;
}

void QueuedMediator::resume() {
    settle_by_ = never;
    has_reset_to_settle_ = false;
    poll();
}

// It cannot be put off, so a checkpoint that is full must find room as for the hypervisor's own.
bool QueuedMediator::write_memory(Physical address, std::span<const u8> bytes) const {
    const Range place{address.value, bytes.size()};
    if (!around_.memory.is_ram(place) || !around_.disks.admit_dma(around_.this_cpu(), {&place, 1}))
        [[unlikely]] {
        return write_as_hypervisor(around_, address, bytes);
    }
    std::memcpy(pointer_to<u8>(address.value), bytes.data(), bytes.size());
    order_accesses();
    return true;
}

bool QueuedMediator::read_data(const Transfer& transfer, u64 offset, std::span<u8> out) const {
    return for_each_part(transfer, {offset, out.size()}, [&](Physical part, u64 done, u64 size) {
        return around_.memory.read(part, out.subspan(done, size));
    });
}

bool QueuedMediator::write_data(const Transfer& transfer, u64 offset,
                                std::span<const u8> bytes) const {
    return for_each_part(transfer, {offset, bytes.size()}, [&](Physical part, u64 done, u64 size) {
        return write_memory(part, bytes.subspan(done, size));
    });
}

[[gnu::noinline]] void QueuedMediator::refuse_memory(u64 address) const {
    around_.reporter.alert(around_.this_cpu(), AlertKind::disk_dma,
                           "a disk transfer was refused: its descriptors are malformed, or lead "
                           "outside the guest's RAM",
                           address);
}

} // namespace uw::disk
