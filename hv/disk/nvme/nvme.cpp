// The controller's registers, its life from reset to shutdown, and the hypervisor's own commands.
#include "hv/disk/nvme/nvme.hpp"

namespace uw::disk::nvme {

Nvme::Nvme(const Surroundings& surroundings, Hardware& hardware, DmaArea& area)
    : QueuedMediator(surroundings, hardware, area), device_(hardware, surroundings.clock, area),
      sink_(address_of(area.take(1).data())) {}

// What is not listed reads as zero. So there is no memory in the controller, and no boot partition.
u32 Nvme::read(u32 offset) {
    using namespace capability;
    switch (offset) {
    case reg::capabilities:
    case reg::capabilities + 4: {
        const u64 real = device_.capabilities();
        return half_of(std::min(last_entry.get(real), most_entries - 1) | contiguous_queues |
                           nvm_commands | (real & (timeout.mask() | doorbell_stride.mask())),
                       offset);
    }
    case reg::version:
        return hardware_.read(offset);
    case reg::set_mask:
    case reg::clear_mask:
        return guest_.masked;
    case reg::configuration:
        reconfigured();
        return guest_.configuration;
    case reg::status:
        return read_status();
    case reg::admin_sizes:
        return guest_.admin_sizes;
    case reg::admin_submissions:
    case reg::admin_submissions + 4:
        return half_of(guest_.admin_submissions, offset);
    case reg::admin_completions:
    case reg::admin_completions + 4:
        return half_of(guest_.admin_completions, offset);
    default:
        return 0;
    }
}

u32 Nvme::read_status() {
    reconfigured();
    poll();
    const u32 real = hardware_.read(reg::status);
    if (real == Hardware::absent) {
        return real;
    }
    const bool is_enabled = (guest_.configuration & configuration::enabled) != 0;
    const bool has_failed = device_.has_failed() || (real & state::fatal) != 0;
    return guest_.status | (is_enabled && has_failed ? state::fatal : 0);
}

void Nvme::write(u32 offset, u32 value) {
    if (offset >= reg::doorbells) {
        if (const u32 place = offset - reg::doorbells; place % device_.doorbell_stride() == 0) {
            ring(place / device_.doorbell_stride(), value);
        }
        return;
    }
    switch (offset) {
    case reg::set_mask:
    case reg::clear_mask:
        guest_.masked = offset == reg::set_mask ? guest_.masked | value : guest_.masked & ~value;
        device_.mask(guest_.masked);
        break;
    case reg::configuration:
        configure(value);
        break;
    case reg::admin_sizes:
        guest_.admin_sizes = value & (last_admin_submission.mask() | last_admin_completion.mask());
        break;
    case reg::admin_submissions:
    case reg::admin_submissions + 4:
        set_half(guest_.admin_submissions, offset, value);
        break;
    case reg::admin_completions:
    case reg::admin_completions + 4:
        set_half(guest_.admin_completions, offset, value);
        break;
    default:
        break;
    }
}

void Nvme::configure(u32 value) {
    const u32 changed = std::exchange(guest_.configuration, value) ^ value;
    if ((changed & configuration::enabled) != 0) {
        (value & configuration::enabled) != 0 ? enable() : disable();
    }
    if (configuration::shutdown.get(value) != 0 && (guest_.status & state::shut_down) == 0) {
        guest_.status |= state::shutting_down;
    }
    poll();
}

void Nvme::enable() {
    const u16 submissions = last_admin_submission.get(guest_.admin_sizes) + 1;
    const u16 completions = last_admin_completion.get(guest_.admin_sizes) + 1;
    const u64 first = guest_.admin_submissions & -page_size;
    const u64 second = guest_.admin_completions & -page_size;
    guest_.status = state::fatal;
    if (!around_.memory.is_ram({first, submissions * sizeof(Command)})) {
        refuse_memory(first);
    } else if (!around_.memory.is_ram({second, completions * sizeof(Completion)})) {
        refuse_memory(second);
    } else if (submissions > 1 && completions > 1 &&
               configuration::page.get(guest_.configuration) == 0) {
        guest_.status = 0;
        guest_.submissions[admin_queue] = {{first, submissions}, admin_queue};
        guest_.completions[admin_queue] = {{second, completions}, true, {0, true}};
    }
}

// It stays ready for as long as the device may touch the guest's memory.
void Nvme::disable() {
    abandon();
    guest_.status &= state::ready;
    guest_.masked = guest_.backlog = guest_.events_awaited = 0;
    guest_.submissions.fill({});
    guest_.completions.fill({});
    guest_.unfinished.clear();
    device_.mask(0);
    device_.reset();
}

void Nvme::reconfigured() {
    if (device_.was_reset_by_another()) {
        guest_.configuration = 0;
        disable();
        schedule();
    }
}

// The device does as the guest says whenever the hypervisor has no use for it.
void Nvme::follow_guest() {
    u32& status = guest_.status;
    if ((guest_.configuration & configuration::enabled) == 0) {
        status &= mine() == 0 ? ~state::ready : ~u32{0};
    } else if ((status & (state::ready | state::fatal | state::shutting_down | state::shut_down)) ==
               0) {
        status |= device_.run() ? state::ready : 0;
    }
    if ((status & (state::shutting_down | state::shut_down)) != 0 && mine() == 0 && !has_errand() &&
        device_.shut_down(std::max<u32>(configuration::shutdown.get(guest_.configuration), 1))) {
        status = (status & ~state::shutting_down) | state::shut_down;
    }
}

void Nvme::reap() {
    for (u32 rest = device_.busy_pairs(); rest != 0; rest &= rest - 1) {
        reap(std::countr_zero(rest));
    }
    follow_guest();
    if (device_.advance()) {
        reminders_due_ |= std::exchange(reminders_out_, 0);
        device_stopped();
    }
}

bool Nvme::wants_poll() const {
    const bool is_shut = (guest_.status & (state::shutting_down | state::shut_down)) != 0;
    return device_.is_changing() || (is_shut && device_.is_running()) ||
           (guest_.backlog | unwatched_ | reminders_due_ | reminders_out_) != 0 ||
           !guest_.unfinished.empty();
}

bool Nvme::prepare_for_errand() {
    if (device_.has_failed()) {
        device_.reset();
    }
    return device_.open(own_pair(), {}) && device_.has_room(own_pair());
}

void Nvme::start(const Errand& errand) {
    constexpr std::array opcodes{io::read, io::write, io::flush, io::manage_dataset};
    Command command{.opcode = opcodes[static_cast<size_t>(errand.kind)],
                    .id = errand_id,
                    .name_space = namespaces_[errand.unit].id};
    if (errand.kind == Errand::Kind::discard) {
        const Extent extent{0, errand.blocks, errand.block};
        std::memcpy(errand_page().data(), &extent, sizeof extent);
        command.word_11 = deallocate;
    } else if (errand.kind != Errand::Kind::flush) {
        command.set_block(errand.block);
        command.word_12 = errand.blocks - 1;
    }
    command.first_page = errand.kind != Errand::Kind::flush ? address_of(errand_page().data()) : 0;
    device_.send(own_pair(), command);
    device_.ring(own_pair());
}

void Nvme::save(size_t moment) {
    Guest& saved = saved_[moment] = guest_;
    around_.transfers.for_each(mine(), [&](const Transfer& transfer) {
        if (!transfer.notes.is_orphan) {
            saved.unfinished.push_back({transfer.notes.queue, command_of(transfer)});
        }
    });
}

// The real queues are not taken back: they are made to fit when they are next used.
void Nvme::restore(size_t moment) {
    if (device_.was_reset_by_another() || device_.has_failed() ||
        (hardware_.read(reg::status) & state::fatal) != 0) {
        device_.reset();
    }
    guest_ = saved_[moment];
    device_.mask(guest_.masked);
    for (u16 queue = 0; queue < queues(); ++queue) {
        device_.acknowledge(queue);
        if (const Completions& each = guest_.completions[queue]; each.head != each.tail) {
            reminders_due_ |= bit(queue);
        }
    }
    resume();
}

} // namespace uw::disk::nvme
