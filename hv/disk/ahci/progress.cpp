// Gives commands to the real port, and shows the guest how they have ended.
#include "hv/base/bytes.hpp"
#include "hv/disk/ahci/port.hpp"
#include "hv/disk/ata.hpp"

namespace uw::disk::ahci {

// A command that is not queued needs the port to itself, so queued ones do not go ahead of it.
void Port::dispatch() {
    if ((work_ != Work::none && work_ != Work::queued) || stop_by_ != never || has_errand()) {
        return;
    }
    if (is_identity_wanted_) {
        is_identity_wanted_ = !learn_identity();
        return;
    }
    if (in(Stage::answer) != 0 || owes_interrupt_) {
        if (work_ == Work::none && wake()) {
            send_answers();
        }
        return;
    }
    if (in(Stage::ready) == 0 || !engine_.start()) {
        return;
    }
    u32 slots = 0;
    around_.transfers.for_each(in(Stage::ready), [&](Transfer& transfer) {
        const u32 slot = bit(transfer.notes.queue);
        const Work work = (unqueued_ & slot) != 0 ? Work::single : Work::queued;
        if ((work_ == Work::none || (work_ == Work::queued && work == work_)) && admit(transfer)) {
            work_ = work;
            slots |= slot;
            send(transfer);
        }
    });
    if (slots != 0) {
        guest_.is_task_file_real = true;
        engine_.issue(slots, work_ == Work::queued);
    }
}

void Port::send(Transfer& transfer) {
    const Command command = command_of(transfer);
    Table start{.frame = command.frame, .packet = command.packet};
    if (const Request& request = transfer.request; request.sectors != 0) {
        start.frame.set_block(request.sector >> units_[0].shift, command.is_48_bit);
    }
    const bool is_control = command.frame.flags == 0;
    is_drive_stuck_ = is_control && (command.frame.control & ata::control::reset) != 0;
    is_identity_known_ = is_identity_known_ && !is_control && !command.is_unknown;
    engine_.load(transfer.notes.queue, command.flags, start, transfer.table, transfer.memory());
    move(transfer, Stage::at_device);
}

// One command that does nothing serves them all.
void Port::send_answers() {
    around_.transfers.for_each(in(Stage::answer),
                               [&](Transfer& each) { move(each, Stage::at_device); });
    owes_interrupt_ = false;
    run_own(Work::answering, {.command = ata::check_power_mode}, 0, 0);
}

void Port::reap() {
    if (!hardware_.is_present()) {
        return;
    }
    // In the order in which the port changes them.
    const bool is_at_work = work_ != Work::none && engine_.is_running();
    const u32 issued = is_at_work ? engine_.read(reg::issued) : 0;
    const u32 busy = issued | (work_ == Work::queued ? engine_.read(reg::active) : 0);
    const u32 real = engine_.read(reg::interrupts);
    const bool has_failed = is_at_work && (real & interrupt::fatal) != 0;
    if (!is_lent() && !engine_.is_resetting()) {
        gather_interrupts(real);
    }
    if (is_at_work && work_ <= Work::single) {
        finish_commands(busy, real);
    } else if (is_at_work && (busy == 0 || has_failed)) {
        work_ == Work::answering ? finish_answers() : finish_loan(!has_failed);
    }
    if (has_failed) {
        engine_.stop();
    }
    follow_stop();
    if (work_ <= Work::single && !engine_.is_resetting()) {
        pass_on_frames();
    }
    enable_interrupts();
}

void Port::finish_commands(u32 busy, u32 real) {
    const bool has_failed = (real & interrupt::fatal) != 0;
    const Transfer* failed = nullptr;
    around_.transfers.for_each(in(Stage::at_device), [&](Transfer& transfer) {
        const u32 slot = transfer.notes.queue;
        if ((busy & bit(slot)) == 0 && (!has_failed || work_ != Work::single)) {
            finish(transfer, engine_.bytes_moved(slot));
        } else if (has_failed && !transfer.notes.is_orphan) {
            failed = &transfer;
        }
    });
    is_drive_stuck_ = is_drive_stuck_ || (has_failed && work_ == Work::queued);
    if (failed != nullptr) {
        halt(*failed);
    }
    if (in(Stage::at_device) == 0) {
        work_ = Work::none;
    }
}

// The guest gets the frames that a drive would have sent.
void Port::finish_answers() {
    using namespace ata::status;
    work_ = Work::none;
    std::ranges::fill(engine_.received(), 0);
    const Transfer* failed = nullptr;
    around_.transfers.for_each(in(Stage::at_device), [&](Transfer& transfer) {
        if (transfer.notes.is_orphan) {
            give_back(transfer);
            return;
        }
        const Command command = command_of(transfer);
        const bool has_failed = transfer.notes.has_failed;
        const u8 status = ready | (has_failed ? error : 0);
        Frame frame{Frame::from_device, Frame::interrupts, status, has_failed ? aborted : u8{0}};
        if (command.is_queued) {
            frame.type = Frame::device_bits;
            const std::array words{std::bit_cast<std::array<u32, 5>>(frame)[0],
                                   static_cast<u32>(has_failed ? 0 : bit(transfer.notes.queue))};
            receive(received::device_bits, words.data());
            guest_.interrupts |= interrupt::device_bits;
        } else {
            receive(received::registers, &frame);
        }
        if (command.is_pio && !has_failed) {
            frame.type = Frame::pio_setup;
            frame.control = status;
            receive(received::pio_setup, &frame);
            guest_.interrupts |= interrupt::pio_setup;
        }
        guest_.task_file = ready;
        if (has_failed) {
            failed = &transfer;
        } else {
            finish(transfer, transfer.bytes());
        }
    });
    if (failed != nullptr) {
        guest_.task_file = task_error_byte.place(aborted) | ready | error;
        guest_.interrupts |= interrupt::task_error;
        if (command_of(*failed).is_queued) {
            guest_.refused_tag = failed->notes.queue;
        }
        halt(*failed);
        device_stopped();
    }
}

void Port::finish(Transfer& transfer, u32 bytes_moved) {
    if (!transfer.notes.is_orphan) {
        const u32 slot = transfer.notes.queue;
        tell_clients(transfer, true);
        if ((unqueued_ & bit(slot)) != 0) {
            const Physical count{guest_.list + slot * sizeof(Header) +
                                 offsetof(Header, bytes_moved)};
            write_memory(count, bytes_in(bytes_moved));
        }
        for (u32* slots : {&guest_.issued, &guest_.active, &taken_, &unqueued_}) {
            *slots &= ~bit(slot);
        }
    }
    give_back(transfer);
}

// An error ends all commands, and their slots stay issued until the guest stops the port.
void Port::halt(const Transfer& failed) {
    guest_.is_halted = true;
    guest_.current_slot = failed.notes.queue;
    abandon();
}

// A drive that is left with commands takes no more until it is reset, so they get time to end.
void Port::follow_stop() {
    const bool is_drained = in(Stage::at_device) == 0;
    if (stop_by_ != never && engine_.is_running() && !is_lent()) {
        if (is_drained && work_ == Work::none) {
            engine_.stop();
        } else if (now() >= stop_by_) {
            engine_.reset();
        }
    }
    const bool was_resetting = engine_.is_resetting();
    if (engine_.advance()) {
        end_loan();
        work_ = Work::none;
        device_stopped();
        if (was_resetting) {
            is_drive_stuck_ = false;
            engine_.write(reg::interrupts, ~guest_.interrupts);
        }
    }
    if (!engine_.is_running() && !engine_.is_changing()) {
        stop_by_ = never;
    }
}

// Each is there once its type is, and is passed on once.
void Port::pass_on_frames() {
    if ((guest_.command & command::receive) == 0 || is_settling()) {
        return;
    }
    for (const Range place :
         {received::dma_setup, received::pio_setup, received::registers, received::device_bits}) {
        u8* frame = &engine_.received()[place.start];
        if (const u8 type = std::atomic_ref(*frame).exchange(0); type != 0) {
            std::array<u8, received::dma_setup.size> copy{type};
            std::memcpy(&copy[1], frame + 1, place.size - 1);
            receive(place, copy.data());
        }
    }
}

void Port::receive(Range place, const void* frame) {
    if ((guest_.command & command::receive) != 0) {
        write_memory({guest_.frames + place.start}, {static_cast<const u8*>(frame), place.size});
    }
}

// A guest that has no interrupts may look only at its memory.
bool Port::wants_poll() const {
    const bool is_starved = !guest_.is_halted && unqueued_ == 0 && (guest_.issued & ~taken_) != 0;
    return engine_.is_changing() || stop_by_ != never || is_starved || is_identity_wanted_ ||
           owes_interrupt_ || is_lent() ||
           (work_ != Work::none &&
            (taken_ == 0 || guest_.enabled == 0 ||
             (hardware_.read(host::control) & host::interrupts_enabled) == 0));
}

} // namespace uw::disk::ahci
