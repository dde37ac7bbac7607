// How the redirector moves data between a request's memory, the overlay and the disks.
#include "cow/redirector.hpp"

#include <bit>

namespace uw::cow {
namespace {

using disk::sector_size;
using Use = Layout::Use;

std::span<u8> part_of(std::span<u8> block, Range sectors) {
    return block.subspan(sectors.start * sector_size, sectors.size * sector_size);
}

Place operator+(Place place, u64 sectors) {
    return {place.device, place.sector + sectors};
}

// The sectors of a task that lie in its next block and have one use, counted from that block.
Range next_sectors(const Redirector::Task& task, Layout::Run run) {
    const u64 first = task.next.sector % block_sectors;
    return {first, std::min({block_sectors - first, task.sectors, run.sectors})};
}

} // namespace

// Into the task's memory for a read, and out of it for a write.
void Redirector::move(Task& task, std::span<u8> bytes) {
    task.next.sector += bytes.size() / sector_size;
    task.sectors -= bytes.size() / sector_size;
    while (!bytes.empty()) {
        Range& region = task.region;
        region = region.size != 0 ? region : *task.more_regions++;
        const size_t size = std::min<size_t>(region.size, bytes.size());
        u8* memory = pointer_to<u8>(region.start);
        task.is_write ? std::memcpy(bytes.data(), memory, size)
                      : std::memcpy(memory, bytes.data(), size);
        region = {region.start + size, region.size - size};
        bytes = bytes.subspan(size);
    }
}

void Redirector::read_some(Task& task) {
    const Layout::Run run = layout_.run_at(task.next);
    const Block block = overlay_.find(Overlay::key_of(task.next), task.layers);
    Range sectors = next_sectors(task, run);
    const u64 valid = block.valid >> sectors.start;
    const bool is_valid = (valid & 1) != 0;
    sectors.size =
        std::min<u64>(sectors.size, is_valid ? std::countr_one(valid) : std::countr_zero(valid));

    const std::span<u8> bytes = part_of(buffer_, sectors);
    if (run.use == Use::scratch) {
        std::ranges::fill(bytes, 0);
        move(task, bytes);
    } else if (is_valid && !block.is_spilled) {
        move(task, part_of(block.bytes(), sectors));
    } else {
        const Place place = is_valid ? layout_.slot(block.where) + sectors.start : task.next;
        go_to_disk(task, Kind::read, place, bytes, &Redirector::deliver);
    }
}

void Redirector::deliver(Task& task) {
    move(task, own_.buffer);
}

void Redirector::write_some(Task& task) {
    const Place place = task.next;
    const Layout::Run run = layout_.run_at(place);
    const Range sectors = next_sectors(task, run);
    if (overlay_.depth() == 0 || run.use == Use::exempt) {
        move(task, part_of(buffer_, sectors));
        go_to_disk(task, Kind::write, place, part_of(buffer_, sectors), nullptr);
        return;
    }
    const Overlay::Key key = Overlay::key_of(place);
    const auto block = overlay_.open(task.request->cpu, key);
    if (!block) {
        is_full_ = true;
        return;
    }
    // A layer's first write to a block brings along what the older ones have of the rest.
    piece_ = {key, *block, sectors, 0};
    const Block older = block->valid == 0 ? overlay_.find(key, overlay_.depth() - 1) : Block{};
    piece_.inherited = older.valid & ~piece_.mask();
    if (piece_.inherited != 0 && older.is_spilled) {
        go_to_disk(task, Kind::read, layout_.slot(older.where), buffer_,
                   &Redirector::complete_block);
        return;
    }
    if (piece_.inherited != 0) {
        std::ranges::copy(older.bytes(), buffer_.begin());
    }
    complete_block(task);
}

// What the piece inherits is in the buffer.
void Redirector::complete_block(Task& task) {
    const Block block = piece_.block;
    if (block.is_spilled) {
        const Range sectors = piece_.inherited != 0 ? Range{0, block_sectors} : piece_.sectors;
        move(task, part_of(buffer_, piece_.sectors));
        go_to_disk(task, Kind::write, layout_.slot(block.where) + sectors.start,
                   part_of(buffer_, sectors), &Redirector::mark_block);
        return;
    }
    if (piece_.inherited != 0) {
        std::ranges::copy(buffer_, block.bytes().begin());
    }
    move(task, part_of(block.bytes(), piece_.sectors));
    mark_block(task);
}

void Redirector::mark_block(Task&) {
    overlay_.mark_written(piece_.key, piece_.mask(), piece_.inherited);
}

void Redirector::note_size(Task& task) {
    sizes_[own_.device] = own_.sector;
    task.has_failed = own_.sector == 0;
}

void Redirector::go_to_disk(Task& task, Kind kind, Place place, std::span<u8> bytes,
                            Sequel sequel) {
    is_at_disk_ = true;
    at_disk_ = &task;
    sequel_ = sequel;
    own_ = {kind, place.device, place.sector, bytes, this};
    disks_.submit(own_);
}

void Redirector::own_request_ended(bool succeeded) {
    is_at_disk_ = false;
    if (Task* task = std::exchange(at_disk_, nullptr); task != nullptr && !succeeded) {
        task->has_failed = true;
    } else if (task != nullptr && sequel_ != nullptr) {
        (this->*sequel_)(*task);
    }
    poll();
}

} // namespace uw::cow
