#include "cow/overlay.hpp"

#include <bit>

namespace uw::cow {
namespace {

constexpr unsigned key_bits =
    Overlay::sector_bits + std::bit_width(disk::Disks::max_devices - 1) - 3;
constexpr u64 word_bits = 64;

// Pages of RAM have nowhere else to go, so with a scratch partition blocks get this part of the
// pool.
constexpr u64 pool_parts = 8;

Block block_in(u64 value) {
    return std::bit_cast<Block>(value);
}

u64 count_of(u8 sectors) {
    return std::popcount(sectors);
}

} // namespace

Overlay::Overlay(Room& room, const Layout& layout)
    : room_(room), layout_(layout), nodes_(room.pool) {
    layers_.fill({nodes_, key_bits});
}

bool Overlay::prepare() {
    slots_in_use_ = room_.pool.make_array<u64>(layout_.slots() / word_bits + 1);
    if (!slots_in_use_.empty()) {
        slots_in_use_.back() = ~low_bits(layout_.slots() % word_bits);
    }
    return !slots_in_use_.empty();
}

Block Overlay::find(Key key, size_t layers) const {
    for (size_t layer = std::min(layers, depth_); layer-- != 0;) {
        if (const u64* value = layers_[layer].find(key);
            value != nullptr && block_in(*value).valid != 0) {
            return block_in(*value);
        }
    }
    return {};
}

bool Overlay::has_any(u32 device, Range sectors) const {
    return std::ranges::any_of(std::span{layers_}.first(depth_), [&](const SparseMap& layer) {
        const auto next = layer.first_from(key_of({device, sectors.start}));
        return next && next->key <= key_of({device, sectors.end() - 1});
    });
}

std::optional<Block> Overlay::open(CpuId cpu, Key key) {
    if (is_frozen_) {
        return std::nullopt;
    }
    if (const u64* value = newest().find(key)) {
        return block_in(*value);
    }
    if (!room_.has_some(cpu)) {
        return std::nullopt;
    }
    // A commit needs a slot for every block.
    const bool has_slot = !layout_.has_scratch() || pooled_ + spilled_ < layout_.slots();
    const bool spills =
        layout_.has_scratch() && pooled_ >= room_.pool.size() / page_size / pool_parts;
    void* page = has_slot && !spills ? room_.pool.borrow_page() : nullptr;
    u64* value = page != nullptr || (has_slot && spills) ? newest().insert(key) : nullptr;
    if (value == nullptr) {
        if (page != nullptr) {
            room_.pool.give_back(page);
        }
        room_.report_full(cpu);
        return std::nullopt;
    }
    Block block = spills ? take_slot(free_slot()) : Block{};
    if (!spills) {
        block.where = address_of(page) >> page_shift;
        ++pooled_;
    }
    *value = std::bit_cast<u64>(block);
    return block;
}

void Overlay::mark_written(Key key, u8 sectors, u8 inherited) {
    u64& value = *newest().find(key);
    Block block = block_in(value);
    sectors_[depth_ - 1] += count_of(sectors & ~block.written);
    block.written |= sectors;
    block.valid |= sectors | inherited;
    value = std::bit_cast<u64>(block);
}

std::optional<Overlay::Entry> Overlay::first_from(Key key) const {
    const auto entry = layers_[depth_ - 1].first_from(key);
    return entry ? std::optional{Entry{entry->key, block_in(entry->value)}} : std::nullopt;
}

u64 Overlay::free_slot() {
    while (slots_in_use_[slot_hand_] == ~u64{0}) {
        slot_hand_ = (slot_hand_ + 1) % slots_in_use_.size();
    }
    return slot_hand_ * word_bits + std::countr_one(slots_in_use_[slot_hand_]);
}

Block Overlay::take_slot(u64 slot) {
    slots_in_use_[slot / word_bits] |= bit(slot % word_bits);
    ++spilled_;
    Block block{};
    block.is_spilled = true;
    block.where = slot;
    return block;
}

void Overlay::spill(Key key, u64 slot) {
    u64& value = *newest().find(key);
    const Block pooled = block_in(value);
    Block block = take_slot(slot);
    block.valid = pooled.valid;
    block.written = pooled.written;
    value = std::bit_cast<u64>(block);
    release(pooled);
}

void Overlay::release(Block block) {
    if (block.is_spilled) {
        slots_in_use_[block.where / word_bits] &= ~bit(block.where % word_bits);
        --spilled_;
    } else {
        room_.pool.give_back(block.bytes().data());
        --pooled_;
    }
}

bool Overlay::merge_one() {
    const auto entry = newest().take_first();
    if (!entry) {
        sectors_[depth_ - 1] = 0;
        return false;
    }
    Block block = block_in(entry->value);
    if (block.valid == 0) {
        release(block);
        return true;
    }
    u64& value = *layers_[depth_ - 2].insert(entry->key);
    const Block older = block_in(value);
    if (value != 0) {
        release(older);
    }
    sectors_[depth_ - 2] += count_of(block.written & ~older.written);
    block.written |= older.written;
    value = std::bit_cast<u64>(block);
    return true;
}

bool Overlay::discard_one() {
    const auto entry = newest().take_first();
    if (entry) {
        release(block_in(entry->value));
    } else {
        sectors_[depth_ - 1] = 0;
    }
    return entry.has_value();
}

} // namespace uw::cow
