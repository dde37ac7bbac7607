// The commands in the guest's admin queue. One reaches the device only if it is known how much data
// it moves, and if it leaves the namespaces' formats, on which that knowledge rests, as they are.
#include "hv/disk/nvme/nvme.hpp"

#include "hv/base/bytes.hpp"

namespace uw::disk::nvme {
namespace {

constexpr u32 not_aborted = bit(0);
constexpr BitField format_and_metadata{0, 8};
constexpr BitField upper_format{12, 2};

// The size of a feature's data (section 5.21), or nothing if the guest may not have it.
std::optional<u64> size_of_feature(const Command& command) {
    switch (const u8 id = feature::id.get(command.word_10)) {
    case 0x03: // Types of block ranges
        return page_size;
    case 0x0c: // Autonomous power states
        return 256;
    case 0x0d: // The host's memory, which the device would use at will
        return std::nullopt;
    case 0x0e: // The timestamp
        return 8;
    case 0x13: // Predictable latency
    case 0x16: // The host's behaviour
        return 512;
    case 0x81: // The host's identifier
        return (command.word_11 & bit(0)) != 0 ? 16 : 8;
    default:
        return Range{0x01, 0x18}.contains(id) || Range{0x80, 5}.contains(id) ? std::optional<u64>{0}
                                                                             : std::nullopt;
    }
}

constexpr u8 write_protection = 0x84;

// What is left of the controller's identity.
struct Amendment {
    size_t offset;
    size_t size;
    u64 kept;
};
constexpr std::array amendments{
    Amendment{identity::admin_commands, 2, 0x17}, // Security, format, firmware and self-test
    Amendment{identity::host_memory, 8, 0},
    Amendment{identity::io_commands, 2, 0xde}, // All up to verify, but compare and reservations
    Amendment{identity::fused_commands, 2, 0},
    Amendment{identity::scatter_gather, 4, 0},
};

} // namespace

// A queue is deleted after its commands have ended.
bool Nvme::must_wait(const Command& command) {
    bool is_in_use = false;
    if (const u16 queue = command.word_10;
        command.opcode == admin::delete_submissions && queue != admin_queue) {
        around_.transfers.for_each(mine(), [&](const Transfer& each) {
            is_in_use = is_in_use || (each.notes.queue == queue && !each.notes.is_orphan);
        });
    }
    return is_in_use;
}

[[gnu::noinline]] void Nvme::take_admin(Transfer& transfer, const Command& command) {
    constexpr u64 word_size = sizeof(u32);
    switch (command.opcode) {
    case admin::create_submissions:
    case admin::create_completions:
        return reply(transfer, create_queue(command));
    case admin::delete_submissions:
    case admin::delete_completions:
        return reply(transfer, delete_queue(command));
    case admin::abort:
        return reply(transfer, Status::success, not_aborted);
    case admin::await_event:
        return reply(transfer, Status::too_many_events);
    case admin::get_features:
    case admin::set_features:
        return take_feature(transfer, command);
    case admin::identify:
        return take_harmless(transfer, command, page_size);
    case admin::get_log: {
        const u64 last =
            upper_half.place(lower_half.get(command.word_11)) | upper_half.get(command.word_10);
        return take_harmless(transfer, command, (last + 1) * word_size);
    }
    case admin::security_receive:
        return take_harmless(transfer, command, command.word_11);
    case admin::self_test:
    case admin::keep_alive:
        return take_harmless(transfer, command, 0);
    case admin::security_send:
        return take_other(transfer, command, command.word_11);
    case admin::download_firmware:
        return take_other(transfer, command, (u64{command.word_10} + 1) * word_size);
    case admin::format:
        return keeps_format(command) ? take_other(transfer, command, 0)
                                     : reply(transfer, Status::invalid_format);
    case admin::commit_firmware:
    case admin::sanitize:
        return take_other(transfer, command, 0);
    default:
        return reply(transfer, Status::invalid_opcode);
    }
}

void Nvme::take_feature(Transfer& transfer, const Command& command) {
    const u8 id = feature::id.get(command.word_10);
    const bool sets = command.opcode == admin::set_features;
    const auto size = size_of_feature(command);
    if (!size) {
        reply(transfer, Status::invalid_field);
    } else if (!sets && feature::selection.get(command.word_10) == feature::only_capabilities) {
        take_harmless(transfer, command, 0);
    } else if (id == feature::queue_counts) {
        const u32 last = queues() - 2;
        reply(transfer, Status::success, upper_half.place(last) | last);
    } else if (sets && ((command.word_10 & feature::saved) != 0 || id == write_protection)) {
        take_other(transfer, command, *size);
    } else {
        take_harmless(transfer, command, *size);
    }
}

void Nvme::take_harmless(Transfer& transfer, const Command& command, u64 size) {
    if (take_pages(transfer, command, size)) {
        transfer.notes.needs_admission = (command.opcode & to_memory) != 0;
        pass(transfer);
    }
}

// Whichever namespace it names, it may change them all.
void Nvme::take_other(Transfer& transfer, const Command& command, u64 size) {
    if (take_pages(transfer, command, size)) {
        transfer.notes.more_devices = units_.size() - 1;
        ask_clients(transfer, 0);
    }
}

bool Nvme::keeps_format(const Command& command) const {
    return upper_format.get(command.word_10) == 0 &&
           std::ranges::all_of(namespaces_, [&](Namespace each) {
               return each.format == format_and_metadata.get(command.word_10);
           });
}

Status Nvme::create_queue(const Command& command) {
    const bool is_for_completions = command.opcode == admin::create_completions;
    const u16 queue = command.word_10;
    const u64 size = upper_half.get(command.word_10) + 1;
    const u16 link = upper_half.get(command.word_11); // Its vector, or its completion queue.
    if (queue >= queues() || (is_for_completions ? guest_.completions[queue].size
                                                 : guest_.submissions[queue].size) != 0) {
        return Status::invalid_queue;
    }
    if (size < 2 || size > most_entries) {
        return Status::invalid_queue_size;
    }
    if ((command.word_11 & contiguous) == 0 || command.first_page % page_size != 0) {
        return Status::invalid_field;
    }
    if (!around_.memory.is_ram(
            {command.first_page,
             size * (is_for_completions ? sizeof(Completion) : sizeof(Command))})) {
        refuse_memory(command.first_page);
        return Status::invalid_field;
    }
    const Ring ring{command.first_page, static_cast<u16>(size)};
    if (is_for_completions) {
        if (link >= max_vectors) {
            return Status::invalid_vector;
        }
        guest_.completions[queue] = {
            ring, true, {link, (command.word_11 & interrupts_enabled) != 0}};
    } else {
        if (link == admin_queue || link >= queues() || guest_.completions[link].size == 0) {
            return Status::invalid_completion_queue;
        }
        guest_.submissions[queue] = {ring, link};
    }
    return Status::success;
}

Status Nvme::delete_queue(const Command& command) {
    const u16 queue = command.word_10;
    if (queue == admin_queue || queue >= queues()) {
        return Status::invalid_queue;
    }
    if (command.opcode == admin::delete_submissions) {
        guest_.backlog &= ~bit(queue);
        return std::exchange(guest_.submissions[queue], {}).size != 0 ? Status::success
                                                                      : Status::invalid_queue;
    }
    if (std::ranges::count(guest_.submissions, queue, &Submissions::completions) != 0) {
        return Status::queue_in_use;
    }
    device_.acknowledge(queue);
    reminders_due_ &= ~bit(queue);
    return std::exchange(guest_.completions[queue], {}).size != 0 ? Status::success
                                                                  : Status::invalid_queue;
}

// A driver then asks for nothing that would be refused.
[[gnu::noinline]] void Nvme::amend_identity(const Transfer& transfer) const {
    if (const Command command = command_of(transfer);
        command.opcode != admin::identify ||
        identity::subject.get(command.word_10) != identity::of_controller) {
        return;
    }
    const auto amend = [&](size_t offset, size_t size, auto change) {
        u64 value = 0;
        const std::span bytes = bytes_in(value).first(size);
        read_data(transfer, offset, bytes);
        value = change(value);
        write_data(transfer, offset, bytes);
    };
    for (const Amendment& each : amendments) {
        amend(each.offset, each.size, [&](u64 value) { return value & each.kept; });
    }
    amend(identity::largest_transfer, 1, [](u64 shift) {
        return shift != 0 && shift < largest_transfer_shift ? shift : largest_transfer_shift;
    });
}

} // namespace uw::disk::nvme
