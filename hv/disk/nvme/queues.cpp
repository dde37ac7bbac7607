// The way of a command from the guest's queue to the device's, and of its completion back.
#include "hv/disk/nvme/nvme.hpp"

#include "hv/base/bytes.hpp"

namespace uw::disk::nvme {
namespace {

constexpr u8 most_events = 16;

} // namespace

[[gnu::flatten]] void Nvme::ring(u32 doorbell, u16 index) {
    const u32 queue = doorbell / 2;
    if (queue >= max_queues) {
        return;
    }
    if (Submissions& ring = guest_.submissions[queue]; doorbell % 2 == 0 && index < ring.size) {
        ring.tail = index;
        guest_.backlog |= bit(queue);
    }
    if (Completions& ring = guest_.completions[queue];
        doorbell % 2 != 0 && index < ring.size &&
        ring.count_from(index) <= ring.count_from(ring.head)) {
        ring.head = index;
        if (ring.head == ring.tail) {
            device_.acknowledge(queue);
        }
    }
    if (guest_.backlog != 0) {
        fetch();
        dispatch();
        schedule();
    }
}

// The queues take turns, one command at a time.
void Nvme::fetch() {
    while (!guest_.unfinished.empty()) {
        Transfer* transfer = take();
        if (transfer == nullptr) {
            return;
        }
        const Taken taken = guest_.unfinished.pop_back();
        accept(*transfer, taken.queue, taken.command);
    }
    for (u32 rest = guest_.backlog; (rest &= guest_.backlog) != 0;) {
        const u32 later = rest & ~low_bits(next_queue_);
        const u16 queue = std::countr_zero(later != 0 ? later : rest);
        if (fetch_one(queue)) {
            next_queue_ = queue + 1;
        } else {
            rest &= ~bit(queue);
        }
    }
}

// A command is taken only if its completion is sure to find room.
bool Nvme::fetch_one(u16 queue) {
    Submissions& ring = guest_.submissions[queue];
    const Completions& results = guest_.completions[ring.completions];
    if (ring.head == ring.tail) {
        guest_.backlog &= ~bit(queue);
        return false;
    }
    if (outstanding_[ring.completions].commands + results.count_from(results.head) + 1 >=
        results.size) {
        return false;
    }
    // The whole queue was found to lie in RAM.
    const Command command = pointer_to<Command>(ring.address)[ring.head];
    order_accesses();
    // Events stay with the device, since a command that waits for one would never be quiet.
    const bool is_kept = queue == admin_queue && command.opcode == admin::await_event &&
                         guest_.events_awaited < most_events;
    Transfer* transfer = is_kept || (queue == admin_queue && must_wait(command)) ? nullptr : take();
    if (transfer == nullptr && !is_kept) {
        return false;
    }
    ring.head = ring.after(ring.head);
    if (ring.head == ring.tail) {
        guest_.backlog &= ~bit(queue);
    }
    if (is_kept) {
        ++guest_.events_awaited;
    } else {
        accept(*transfer, queue, command);
    }
    return true;
}

void Nvme::accept(Transfer& transfer, u16 queue, const Command& command) {
    transfer.notes.queue = queue;
    transfer.command = std::bit_cast<decltype(transfer.command)>(command);
    transfer.request.command = command.opcode;
    const u16 results = guest_.submissions[queue].completions;
    if (outstanding_[results].commands++ == 0) {
        watch(results, guest_.completions[results].tail);
    }
    if (command.flags != 0) {
        reply(transfer, Status::invalid_field);
    } else if (queue == admin_queue) {
        take_admin(transfer, command);
    } else {
        take_io(transfer, command);
    }
}

void Nvme::reply(Transfer& transfer, Status status, u32 result) {
    transfer.notes.status = static_cast<u16>(status);
    transfer.notes.result = result;
    answer(transfer, status == Status::success);
}

[[gnu::flatten, gnu::noinline]] void Nvme::dispatch() {
    u32 pairs = 0;
    const auto has_room = [&](u16 pair) {
        return device_.open(pair, guest_.completions[pair].interrupt) && device_.has_room(pair);
    };
    around_.transfers.for_each(in(Stage::ready) | in(Stage::answer), [&](Transfer& transfer) {
        const u16 pair = guest_.submissions[transfer.notes.queue].completions;
        if (has_room(pair) && (transfer.notes.is_answered || admit(transfer))) {
            send(transfer, pair);
            pairs |= bit(pair);
        }
    });
    for (u32 rest = reminders_due_ & ~reminders_out_; rest != 0; rest &= rest - 1) {
        if (const u16 pair = std::countr_zero(rest); has_room(pair)) {
            device_.send(pair, idle_command(pair));
            reminders_due_ &= ~bit(pair);
            reminders_out_ |= bit(pair);
            pairs |= bit(pair);
        }
    }
    for (; pairs != 0; pairs &= pairs - 1) {
        device_.ring(std::countr_zero(pairs));
    }
}

// A command that failed instead would go into the drive's log of errors.
Command Nvme::idle_command(u16 pair) const {
    if (pair == admin_queue) {
        return {.opcode = admin::get_features, .id = reminder_id, .word_10 = feature::arbitration};
    }
    return {.opcode = io::read,
            .id = reminder_id,
            .name_space = namespaces_[0].id,
            .first_page = sink_};
}

// No address of the guest's reaches the device but by way of the transfer's regions.
void Nvme::send(Transfer& transfer, u16 pair) {
    Command command = transfer.notes.is_answered ? idle_command(pair) : command_of(transfer);
    command.id = transfer.index;
    if (!transfer.notes.is_answered) {
        const auto regions = transfer.memory();
        command.metadata = 0;
        command.first_page = !regions.empty() ? regions[0].start : sink_;
        command.more_pages = regions.size() > 2    ? address_of(transfer.table.data())
                             : regions.size() == 2 ? regions[1].start
                                                   : 0;
        u64* list = pointer_to<u64>(address_of(transfer.table.data()));
        for (size_t index = 1; index < regions.size(); ++index) {
            list[index - 1] = regions[index].start;
        }
        if (const Request& request = transfer.request; request.sectors != 0) {
            command.set_block(request.sector >> units_[unit_of(request.device)].shift);
        }
    }
    move(transfer, Stage::at_device);
    device_.send(pair, command);
}

void Nvme::before_access(Physical page) {
    for (u32 rest = device_.busy_pairs() & low_bits(queues()); rest != 0; rest &= rest - 1) {
        if (const u16 pair = std::countr_zero(rest); outstanding_[pair].page == page) {
            reap(pair);
        }
    }
    // A guest that polls for a command that is not yet at the device need not wait for a timer.
    if (mine() != in(Stage::at_device) || guest_.backlog != 0) {
        poll();
    }
}

[[gnu::flatten]] void Nvme::reap(u16 pair) {
    for (Completion completion{}; device_.take(pair, completion);) {
        if (completion.id == errand_id) {
            errand_ended(completion.status() == Status::success);
        } else if (completion.id == reminder_id) {
            reminders_out_ &= ~bit(pair);
        } else if (completion.id < Transfers::count &&
                   (in(Stage::at_device)&bit(completion.id)) != 0) {
            finish(around_.transfers[completion.id], completion);
        }
    }
    if (pair >= queues() || guest_.completions[pair].head == guest_.completions[pair].tail) {
        device_.acknowledge(pair);
    }
}

void Nvme::finish(Transfer& transfer, Completion completion) {
    const Transfer::Notes& notes = transfer.notes;
    if (!notes.is_orphan) {
        if (notes.is_answered) {
            const u16 status = notes.has_failed && notes.status == 0
                                   ? static_cast<u16>(Status::internal_error)
                                   : notes.status;
            completion.result = notes.result;
            completion.status_and_phase = status << 1;
        } else if (notes.queue == admin_queue && completion.status() == Status::success) {
            amend_identity(transfer);
        }
        tell_clients(transfer, completion.status() == Status::success);
        const Submissions& ring = guest_.submissions[notes.queue];
        completion.submission_head = ring.head;
        completion.submission_queue = notes.queue;
        completion.id = command_of(transfer).id;
        post(ring.completions, completion);
    }
    give_back(transfer);
}

void Nvme::post(u16 queue, Completion completion) {
    Completions& ring = guest_.completions[queue];
    const Physical place{ring.address + ring.tail * sizeof completion};
    completion.status_and_phase &= ~Completion::phase;
    completion.status_and_phase |= ring.phase ? Completion::phase : 0;
    ring.tail = ring.after(ring.tail);
    ring.phase = ring.phase != (ring.tail == 0);

    // Its interrupt may have been spent on a read that found nothing.
    const bool was_watched = (unwatched_ & bit(queue)) == 0;
    reminders_due_ |= was_watched ? 0 : bit(queue);

    // The guest may look at the next entry as soon as it has this one.
    const bool is_last = --outstanding_[queue].commands == 0;
    const bool leaves_page =
        (ring.address + ring.tail * sizeof completion) / page_size != place.value / page_size;
    if (is_last || leaves_page) {
        unwatched_ &= ~bit(queue);
    }
    if (!is_last && leaves_page) {
        watch(queue, ring.tail);
    }
    // The word with the phase comes last. A refused write loses the command, and harms no one else.
    constexpr size_t first_part = offsetof(Completion, id);
    if (write_memory(place, bytes_in(completion).first(first_part))) {
        write_memory(place + first_part, bytes_in(completion).subspan(first_part));
    }
    if (was_watched && (is_last || leaves_page)) {
        hardware_.unwatch(place.page());
    }
}

void Nvme::watch(u16 queue, u16 entry) {
    const Physical place{guest_.completions[queue].address + entry * sizeof(Completion)};
    outstanding_[queue].page = place.page();
    if (!hardware_.watch(place.page())) {
        unwatched_ |= bit(queue);
    }
}

void Nvme::abandoned() {
    for (u16 queue = 0; Outstanding & each : outstanding_) {
        if (std::exchange(each.commands, 0) != 0 && (unwatched_ & bit(queue)) == 0) {
            hardware_.unwatch(each.page);
        }
        ++queue;
    }
    unwatched_ = reminders_due_ = 0;
}

} // namespace uw::disk::nvme
