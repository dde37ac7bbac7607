#include "cow/committer.hpp"

#include "hv/base/bytes.hpp"

#include <bit>

namespace uw::cow {
namespace {

using disk::sector_size;

static_assert(sizeof(UwJournalHeader) == sector_size &&
              sizeof(UwJournalRecord) * UW_RECORDS_A_BLOCK == page_size &&
              disk::Disks::max_devices <= UW_JOURNAL_DISKS);

} // namespace

// A journal that may be in force is not written anew: it would take what has reached only a disk's
// cache for what that disk held before.
void Committer::start() {
    state_ = State::working;
    cursor_ = 0;
    if (overlay_.is_frozen() && header_.records != 0) {
        next_ = &Committer::write_header;
    } else {
        header_ = {};
        unflushed_ = 0;
        next_ = &Committer::read_old_block;
    }
    go_on();
}

bool Committer::find_block(bool for_journal) {
    for (;;) {
        const auto entry = overlay_.first_from(cursor_);
        if (!entry) {
            return false;
        }
        const u32 device = Overlay::place_of(entry->key).device;
        if (for_journal && layout_.is_transient(device)) {
            cursor_ = Overlay::key_of({device + 1, 0});
            continue;
        }
        cursor_ = entry->key + 1;
        if (entry->block.valid != 0) {
            entry_ = *entry;
            return true;
        }
    }
}

void Committer::read_old_block() {
    if (layout_.has_scratch() && find_block(true)) {
        const size_t sectors = std::bit_width<u8>(entry_.block.valid); // The disk may end there.
        submit(Kind::read, Overlay::place_of(entry_.key),
               std::span{buffer_}.first(sectors * sector_size), &Committer::spill_block);
    } else if (header_.records != 0) {
        write_records(&Committer::flush_journal);
    } else {
        cursor_ = 0;
        next_ = &Committer::load_block;
    }
}

void Committer::spill_block() {
    slot_ = entry_.block.is_spilled ? entry_.block.where : overlay_.free_slot();
    if (entry_.block.is_spilled) {
        next_ = &Committer::add_record;
        return;
    }
    // The rest of a borrowed page may be a copy of the guest's RAM, which is not for a disk.
    const std::span<u8> bytes = entry_.block.bytes();
    for (u8 rest = ~entry_.block.valid; rest != 0; rest &= rest - 1) {
        std::ranges::fill(bytes.subspan(std::countr_zero(rest) * sector_size, sector_size), 0);
    }
    submit(Kind::write, layout_.slot(slot_), bytes, &Committer::add_record);
}

void Committer::add_record() {
    if (!entry_.block.is_spilled) {
        overlay_.spill(entry_.key, slot_);
    }
    const auto [device, sector] = Overlay::place_of(entry_.key);
    header_.disks[device] = {disks_.place_of(device), redirector_.sectors_of(device)};
    unflushed_ |= bit(device) | bit(layout_.block(0).device);
    UwJournalRecord& record = records_[header_.records++ % records_.size()];
    record = {};
    record.block = sector / block_sectors;
    record.slot = slot_;
    record.disk = device;
    record.sectors = entry_.block.valid;
    for (u8 rest = record.sectors; rest != 0; rest &= rest - 1) {
        const size_t index = std::countr_zero(rest);
        record.before[index] = uw_sector_checksum(&buffer_[index * sector_size]);
    }
    if (header_.records % records_.size() == 0) {
        write_records(&Committer::read_old_block);
    } else {
        next_ = &Committer::read_old_block;
    }
}

void Committer::write_records(Step next) {
    submit(Kind::write, layout_.block(1 + (header_.records - 1) / records_.size()),
           bytes_in(records_), next);
}

// The disks too: what the records say of them must outlast a power cut.
void Committer::flush_journal() {
    if (!flush_next(&Committer::flush_journal)) {
        next_ = &Committer::write_header;
    }
}

// For the journal, and again with no records once the disks have it all.
void Committer::write_header() {
    overlay_.freeze(true);
    std::ranges::copy(std::string_view{UW_JOURNAL_MAGIC}, header_.magic);
    header_.version = UW_JOURNAL_VERSION;
    header_.first_slot = header_.records != 0 ? layout_.first_slot() : 0;
    header_.checksum = 0;
    header_.checksum = uw_sector_checksum(&header_);
    submit(Kind::write, layout_.block(0), bytes_in(header_), &Committer::flush_header);
}

void Committer::flush_header() {
    cursor_ = 0;
    submit(Kind::flush, layout_.block(0), {},
           header_.records != 0 ? &Committer::load_block : nullptr);
}

void Committer::load_block() {
    if (!find_block(false)) {
        next_ = &Committer::flush_disks;
        return;
    }
    unwritten_ = entry_.block.valid;
    if (entry_.block.is_spilled) {
        submit(Kind::read, layout_.slot(entry_.block.where), buffer_, &Committer::write_sectors);
    } else {
        next_ = &Committer::write_sectors;
    }
}

void Committer::write_sectors() {
    const std::span<u8> bytes = entry_.block.is_spilled ? std::span{buffer_} : entry_.block.bytes();
    const auto [device, sector] = Overlay::place_of(entry_.key);
    const unsigned first = std::countr_zero(unwritten_);
    const unsigned count = std::countr_one<u8>(unwritten_ >> first);
    unwritten_ &= ~low_bits(first + count);
    unflushed_ |= bit(device);
    overlay_.freeze(true);
    submit(Kind::write, {device, sector + first},
           bytes.subspan(first * sector_size, count * sector_size),
           unwritten_ != 0 ? &Committer::write_sectors : &Committer::load_block);
}

bool Committer::flush_next(Step again) {
    if (unflushed_ == 0) {
        return false;
    }
    const u32 device = std::countr_zero(unflushed_);
    unflushed_ &= unflushed_ - 1;
    submit(Kind::flush, {device, 0}, {}, again);
    return true;
}

void Committer::flush_disks() {
    if (!flush_next(&Committer::flush_disks)) {
        next_ = std::exchange(header_, {}).records != 0 ? &Committer::write_header : nullptr;
    }
}

void Committer::submit(Kind kind, Place place, std::span<u8> bytes, Step next) {
    next_ = next;
    own_ = {kind, place.device, place.sector, bytes, this};
    disks_.submit(own_);
}

void Committer::own_request_ended(bool succeeded) {
    own_.owner = nullptr;
    if (succeeded) {
        go_on();
    } else {
        state_ = overlay_.is_frozen() ? State::half_done : State::failed;
    }
}

void Committer::go_on() {
    while (next_ != nullptr && own_.owner == nullptr) {
        (this->*next_)();
    }
    if (own_.owner == nullptr) {
        state_ = State::done;
        overlay_.freeze(false);
    }
}

} // namespace uw::cow
