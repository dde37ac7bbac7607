// Numbers under keys, in a fixed amount of memory. It holds the tables of many programs.
#pragma once

#include "hv/base/spinlock.hpp"

#include <array>
#include <optional>

namespace uw::probes {

class Table {
public:
    static constexpr size_t slots = 8192;
    static constexpr size_t capacity = slots * 3 / 4;

    struct Key {
        u32 group;
        u32 table;
        u64 first;
        u64 second;

        bool operator==(const Key&) const = default;
    };

    struct Entry {
        Key key;
        u64 value; // 0 in a free slot.
    };

    // 0 stands for no entry.
    u64 find(const Key& key);

    // These two return the old value, or nothing if there was no room.
    std::optional<u64> put(const Key& key, u64 value);
    std::optional<u64> increase(const Key& key);

    // Calls `visit(entry)` from slot `from` on. If that returns false, gives the slot.
    std::optional<size_t> scan(size_t from, auto visit) {
        const Locked locked(lock_);
        for (size_t slot = from; slot < slots && size_ != 0; ++slot) {
            if (entries_[slot].value != 0 && !visit(entries_[slot])) {
                return slot;
            }
        }
        return std::nullopt;
    }

    void erase_if(auto condition) {
        const Locked locked(lock_);
        for (size_t slot = 0; slot < slots && size_ != 0; ++slot) {
            while (entries_[slot].value != 0 && condition(entries_[slot].key)) {
                erase(slot);
            }
        }
    }

private:
    static size_t home_of(const Key& key);
    size_t slot_for(const Key& key) const;
    std::optional<u64> replace(size_t slot, const Entry& entry);
    void erase(size_t slot);

    Spinlock lock_;
    size_t size_ = 0;
    std::array<Entry, slots> entries_{};
};

} // namespace uw::probes
