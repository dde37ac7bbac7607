// Serves a PIO request without the device, which only lends its interrupt. A piece is what a device
// would move between two interrupts (ATA/ATAPI-7 volume 2, sections 11.5 and 11.6).
#include "hv/disk/ide_channel.hpp"

#include <cstring>

namespace uw::disk {

// False if a device would refuse the command.
bool IdeChannel::begin_pieces() {
    if (const u8 multiple = multiples_[selected()];
        kind_.is_multiple && (multiple == 0 || multiple > longest_piece)) {
        return false;
    }
    pieces_.is_on = true;
    pieces_.sectors_done = 0;
    next_piece();
    return true;
}

void IdeChannel::next_piece() {
    Request& piece = pieces_.request = request_;
    piece.sector += pieces_.sectors_done;
    piece.sectors = std::min<u32>(request_.sectors - pieces_.sectors_done,
                                  kind_.is_multiple ? multiples_[selected()] : 1);
    piece.memory = {&pieces_.memory, 1};
    pieces_.memory = {address_of(buffer_.data()), piece.sectors * sector_size};
    pieces_.position = 0;
    phase_ = piece.op == Op::write ? Phase::exchanging : Phase::held;
    if (piece.op == Op::read) {
        disks_.submit_piece(piece);
    }
}

void IdeChannel::finish_piece(Verdict verdict) {
    const bool succeeded = verdict == Verdict::complete;
    pieces_.sectors_done += pieces_.request.sectors;
    interrupt_guest(succeeded);
    if (succeeded && request_.op == Op::read) {
        phase_ = Phase::exchanging;
    } else if (succeeded && pieces_.sectors_done != request_.sectors) {
        next_piece();
    } else {
        phase_ = Phase::running;
    }
}

void IdeChannel::exchange(u32& value, unsigned size, Op op) {
    if (op != request_.op) {
        return;
    }
    u8* place = &buffer_[pieces_.position];
    op == Op::read ? std::memcpy(&value, place, size) : std::memcpy(place, &value, size);
    pieces_.position += size;
    if (pieces_.position < pieces_.memory.size) {
        return;
    }
    if (op == Op::write) {
        phase_ = Phase::held;
        disks_.submit_piece(pieces_.request);
    } else if (pieces_.sectors_done != request_.sectors) {
        next_piece();
    } else {
        end(request_.cpu, true);
    }
}

} // namespace uw::disk
