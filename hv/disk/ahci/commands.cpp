// Makes requests of the commands in the guest's list.
#include "hv/disk/ahci/port.hpp"
#include "hv/disk/ata.hpp"

#include <numeric>

namespace uw::disk::ahci {
namespace {

constexpr u64 table_alignment = 128;
constexpr u8 queued_errors_log = 0x10;
constexpr BitField subcommand{8, 5}; // In the count of SEND FPDMA QUEUED, and 0 for a data set.

// Zero stands for the largest.
u32 count_in(u32 field, unsigned bits) {
    return ((field - 1) & low_bits(bits)) + 1;
}

bool is_trim(const Frame& frame) {
    return frame.command == ata::data_set_management
               ? frame.feature == trim && frame.upper_feature == 0
               : frame.command == ata::send_queued && subcommand.get(frame.count) == 0 &&
                     frame.auxiliary == trim;
}

} // namespace

// Commands that are not queued must run in turn, so the rest wait until such a one has ended.
void Port::fetch() {
    for (u32 rest = guest_.issued & ~taken_; rest != 0; rest &= rest - 1) {
        if (guest_.is_halted || unqueued_ != 0 || stop_by_ != never ||
            !fetch_one(std::countr_zero(rest))) {
            return;
        }
    }
}

// It also leaves out of the command all that the device is not to see.
std::optional<Op> Port::classify(Command& command) {
    Frame& frame = command.frame;
    frame.flags &= Frame::is_command;
    if (frame.flags == 0) {
        return std::nullopt;
    }
    command.flags &= ~Header::resets;
    const u8 code = frame.command;
    const ata::Kind kind = ata::kind_of(code);
    command.is_queued = code == ata::read_queued || code == ata::write_queued ||
                        (code >= ata::manage_queue && code <= ata::receive_queued);
    command.is_48_bit = kind.is_48_bit || command.is_queued;
    if (code == ata::read_queued || code == ata::write_queued || is_trim(frame)) {
        return code == ata::read_queued ? Op::read : Op::write;
    }
    if (kind.op == Op::read || kind.op == Op::write) {
        command.is_pio = !kind.is_dma;
        return (frame.device & Frame::by_block) != 0 ? kind.op : Op::other;
    }
    if (code == ata::set_features && !ata::is_harmless_feature(frame.feature)) {
        return Op::other;
    }
    command.is_pio = code == ata::read_log;
    // Only a reset wakes a drive that sleeps.
    frame.command = code == ata::sleep ? ata::standby_immediate : code;
    return code != ata::receive_queued ? kind.op : std::nullopt;
}

// False if it must wait.
bool Port::fetch_one(u32 slot) {
    const Physical place{guest_.list + slot * sizeof(Header)};
    Header header = around_.memory.load<Header>(place).value_or(Header{.table = ~u64{0}});
    header.table &= -table_alignment;
    const Table table = around_.memory.load<Table>({header.table}).value_or(Table{{.type = 0}});
    Command command{
        table.frame, table.packet,
        static_cast<u16>(header.flags & (Header::atapi | Header::writes | Header::resets))};
    const bool is_sound = table.frame.type == Frame::to_device;
    const auto op = is_sound ? classify(command) : std::nullopt;
    const bool has_place = op == Op::read || op == Op::write;
    if (has_place && !is_identity_known_) {
        is_identity_wanted_ = true;
        return false;
    }
    Transfer* transfer = take();
    if (transfer == nullptr) {
        return false;
    }
    if (has_place) {
        command.flags = op == Op::write ? Header::writes : 0;
    }
    command.is_unknown = op == Op::other;
    if (command.is_queued) {
        command.frame.count = (command.frame.count & ~Frame::tag.mask()) | Frame::tag.place(slot);
    }
    transfer->command = std::bit_cast<decltype(transfer->command)>(command);
    transfer->notes.queue = slot;
    transfer->request.command = command.frame.command;
    taken_ |= bit(slot);
    unqueued_ |= command.is_queued ? 0 : bit(slot);
    if (!is_sound) {
        refuse_memory(place.value);
        answer(*transfer, false);
    } else if (has_place) {
        take_transfer(*transfer, header, op == Op::read ? Op::read : Op::write);
    } else if (take_regions(*transfer, header, std::nullopt) && !answer_for_log(*transfer)) {
        transfer->notes.needs_admission = true; // It is the drive that chooses the direction.
        transfer->request.op = op.value_or(Op::other);
        op ? ask_clients(*transfer, 0) : pass(*transfer);
    }
    return true;
}

void Port::take_transfer(Transfer& transfer, const Header& header, Op op) {
    const Command command = command_of(transfer);
    const Frame& frame = command.frame;
    const u32 count = command.is_queued ? count_in(frame.upper_feature << 8 | frame.feature, 16)
                                        : count_in(frame.count, command.is_48_bit ? 16 : 8);
    if (is_trim(frame)) {
        if (count > page_size / sector_size) {
            answer(transfer, false);
        } else if (take_regions(transfer, header, count * sector_size)) {
            take_extents(transfer);
        }
        return;
    }
    Request& request = transfer.request;
    request.op = op;
    request.sector = frame.block(command.is_48_bit) << units_[0].shift;
    request.sectors = count << units_[0].shift;
    if (take_regions(transfer, header, request.sectors * sector_size)) {
        ask_clients(transfer, 0);
    }
}

void Port::take_extents(Transfer& transfer) {
    std::array<u64, page_size / sizeof(u64)> extents{};
    read_data(transfer, 0, {reinterpret_cast<u8*>(extents.data()), transfer.bytes()});
    transfer.regions.clear();
    const unsigned shift = units_[0].shift;
    const bool are_on_disk = std::ranges::all_of(extents, [&](u64 extent) {
        const Range sectors{extent_block.get(extent) << shift, extent_blocks.get(extent) << shift};
        return sectors.size == 0 ||
               (sectors.end() <= units_[0].sectors && transfer.add_extent(sectors));
    });
    if (are_on_disk && !transfer.regions.empty()) {
        ask_to_discard(transfer, 0);
    } else {
        answer(transfer, are_on_disk);
    }
}

// Takes just `size` bytes of the guest's regions, or all of them. False if it has answered the
// command instead.
bool Port::take_regions(Transfer& transfer, const Header& header, std::optional<u64> size) {
    if (follow_regions(transfer, header, size)) {
        return true;
    }
    refuse_memory(header.table);
    answer(transfer, false);
    return false;
}

bool Port::follow_regions(Transfer& transfer, const Header& header, std::optional<u64> size) const {
    const Range table{header.table + sizeof(Table), header.regions * sizeof(Region)};
    if (table.size != 0 && !around_.memory.is_ram(table)) {
        return false;
    }
    u64 rest = size.value_or(~u64{0});
    for (const volatile Region& each : std::span{pointer_to<Region>(table.start), header.regions}) {
        // Both are even, whatever their lowest bits say.
        const Range region{each.address & ~bit(0),
                           std::min((Region::last_byte.get(each.size) | 1) + 1, rest)};
        if (!transfer.add(around_.memory, region) || region.end() > reach_) {
            return false;
        }
        rest -= region.size;
        if (rest == 0) {
            break;
        }
    }
    return !size || rest == 0;
}

// After a queued command has failed, a driver asks the drive which it was (Serial ATA 3.0, section
// 13.7.3). The drive knows nothing of one that was refused here.
bool Port::answer_for_log(Transfer& transfer) {
    const Frame frame = command_of(transfer).frame;
    if ((frame.command != ata::read_log && frame.command != ata::read_log_dma) ||
        frame.low[0] != queued_errors_log || !guest_.refused_tag) {
        return false;
    }
    std::array<u8, sector_size> log{*guest_.refused_tag, 0, ata::status::ready | ata::status::error,
                                    aborted};
    guest_.refused_tag.reset();
    log.back() = -std::accumulate(log.begin(), log.end(), 0);
    answer(transfer, write_data(transfer, 0, log));
    return true;
}

} // namespace uw::disk::ahci
