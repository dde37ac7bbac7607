#include "introspect/probes/table.hpp"

#include <bit>

namespace uw::probes {

size_t Table::home_of(const Key& key) {
    u64 hash = 0;
    for (const u64 part : {u64{key.group} << 32 | key.table, key.first, key.second}) {
        hash = (std::rotl(hash, 32) ^ part) * golden_ratio;
    }
    return hash >> std::countl_zero(slots - 1);
}

// A quarter of the slots are free, so the search ends.
size_t Table::slot_for(const Key& key) const {
    size_t slot = home_of(key);
    while (entries_[slot].value != 0 && entries_[slot].key != key) {
        slot = (slot + 1) % slots;
    }
    return slot;
}

u64 Table::find(const Key& key) {
    const Locked locked(lock_);
    return entries_[slot_for(key)].value;
}

std::optional<u64> Table::put(const Key& key, u64 value) {
    const Locked locked(lock_);
    return replace(slot_for(key), {key, value});
}

std::optional<u64> Table::increase(const Key& key) {
    const Locked locked(lock_);
    const size_t slot = slot_for(key);
    return replace(slot, {key, entries_[slot].value + 1});
}

std::optional<u64> Table::replace(size_t slot, const Entry& entry) {
    const u64 old = entries_[slot].value;
    if (entry.value == 0) {
        if (old != 0) {
            erase(slot);
        }
        return old;
    }
    if (old == 0 && size_ == capacity) {
        return std::nullopt;
    }
    size_ += old == 0 ? 1 : 0;
    entries_[slot] = entry;
    return old;
}

// Each later entry that a search could no longer reach moves into the gap.
void Table::erase(size_t slot) {
    for (size_t next = (slot + 1) % slots; entries_[next].value != 0; next = (next + 1) % slots) {
        if ((next - home_of(entries_[next].key)) % slots >= (next - slot) % slots) {
            entries_[slot] = entries_[next];
            slot = next;
        }
    }
    entries_[slot] = {};
    --size_;
}

} // namespace uw::probes
