// The hypervisor's own commands. The port is lent for each, between two of the guest's and with its
// interrupts off, and nothing that it leaves behind reaches the guest.
#include "hv/disk/ahci/port.hpp"
#include "hv/disk/ata.hpp"

namespace uw::disk::ahci {
namespace {

constexpr u64 grace_seconds = 1; // For the guest to mend the drive in its own way.
constexpr u64 spin_up_seconds = 10;
constexpr u64 largest_short_block = bit(28) - 1;

} // namespace

// True once the port runs, and the drive will take any command.
bool Port::wake() {
    if (!is_drive_stuck_ && engine_.start()) {
        reset_at_ = never;
        return true;
    }
    if (reset_at_ == never) {
        reset_at_ = now() + around_.clock.seconds(grace_seconds);
    } else if (now() >= reset_at_) {
        reset_at_ = now() + around_.clock.seconds(spin_up_seconds);
        engine_.reset();
    }
    return false;
}

// The size of the drive's blocks says how much a command moves. True once it is known.
bool Port::learn_identity() {
    if (!is_identity_known_ && work_ == Work::none && stop_by_ == never && wake()) {
        run_own(Work::identifying, {.command = ata::identify_device}, 0, sector_size);
    }
    return is_identity_known_;
}

// The guest's commands go on between the hypervisor's only if that is idle.
bool Port::prepare_for_errand() {
    return learn_identity() && work_ == Work::none && stop_by_ == never && wake();
}

void Port::start(const Errand& errand) {
    Frame frame{.command = ata::flush_cache, .device = Frame::by_block};
    u64 size = 0;
    if (errand.kind == Errand::Kind::discard) {
        size = sector_size;
        u64* extent = pointer_to<u64>(address_of(errand_page().data()));
        for (u64 done = 0; u64 & each : std::span{extent, size / sizeof(u64)}) {
            const u64 blocks = std::min(errand.blocks - done, low_bits(extent_blocks.width));
            each = blocks != 0 ? extent_blocks.place(blocks) | (errand.block + done) : 0;
            done += blocks;
        }
        frame.command = ata::data_set_management;
        frame.feature = trim;
        frame.count = 1;
    } else if (errand.kind != Errand::Kind::flush) {
        const bool is_48_bit = errand.block + errand.blocks > largest_short_block;
        size = (u64{errand.blocks} << units_[0].shift) * sector_size;
        frame.command = errand.kind == Errand::Kind::read
                            ? (is_48_bit ? ata::read_dma_48 : ata::read_dma)
                            : (is_48_bit ? ata::write_dma_48 : ata::write_dma);
        frame.count = errand.blocks;
        frame.set_block(errand.block, is_48_bit);
    }
    run_own(Work::errand, frame,
            size != 0 && errand.kind != Errand::Kind::read ? Header::writes : 0, size);
}

void Port::run_own(Work work, const Frame& frame, u16 flags, u64 size) {
    gather_interrupts(engine_.read(reg::interrupts));
    pass_on_frames();
    if (std::exchange(guest_.is_task_file_real, false)) {
        guest_.task_file = engine_.read(reg::task_file);
    }
    work_ = work;
    enable_interrupts();
    const Range data{address_of(errand_page().data()), size};
    engine_.load(0, flags, {.frame = frame}, engine_.spare_table(), {&data, size != 0 ? 1U : 0U});
    engine_.issue(bit(0), false);
    note_progress();
}

// A drive that is no disk has no size.
void Port::finish_loan(bool succeeded) {
    if (work_ == Work::errand) {
        errand_ended(succeeded);
    } else {
        const u64 block = succeeded ? ata::sector_size_in(errand_page()) : 0;
        const bool is_disk =
            std::has_single_bit(block) && block >= sector_size && block <= page_size;
        Unit& unit = units_[0];
        unit.shift = is_disk ? std::countr_zero(block / sector_size) : 0;
        unit.sectors = is_disk ? ata::capacity_in(errand_page()) << unit.shift : 0;
        is_identity_known_ = true;
        is_identity_wanted_ = false;
    }
    end_loan();
}

void Port::end_loan() {
    if (is_lent()) {
        work_ = Work::none;
        engine_.write(reg::interrupts, ~guest_.interrupts);
        std::ranges::fill(engine_.received(), 0);
    }
}

} // namespace uw::disk::ahci
