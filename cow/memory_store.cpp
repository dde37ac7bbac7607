#include "cow/memory_store.hpp"

#include <bit>

namespace uw::cow {

MemoryStore::MemoryStore(GuestMemory& memory, PageWatches& watches, Room& room)
    : memory_(memory), watches_(watches), room_(room), nodes_(room.pool) {
    layers_.fill({nodes_, static_cast<unsigned>(
                              std::bit_width(memory.map().ram.back().end() >> page_shift))});
}

void MemoryStore::push() {
    const Locked locked(lock_);
    ++depth_;
    watches_.seal(*this, memory_.map().ram.back().end());
}

void MemoryStore::pop() {
    const Locked locked(lock_);
    has_given_up_ = false;
    if (--depth_ == 0) {
        watches_.unseal_all();
    }
}

// The hypervisor's own writes cannot be made again later, so they may use the reserve.
bool MemoryStore::keep(CpuId cpu, Physical page, Origin origin) {
    if (!room_.has_some(cpu) && origin != Origin::hypervisor && !has_given_up_) {
        return false;
    }
    {
        const Locked locked(lock_);
        if (memory_.is_ram(page_at(page)) ? (has_given_up_ || copy(page)) && watches_.unseal(page)
                                          : watches_.unseal_outside(memory_.map(), page)) {
            return true;
        }
    }
    room_.report_full(cpu);
    return false;
}

bool MemoryStore::copy(Physical page) {
    const u64 key = page.value >> page_shift;
    if (newest().find(key) != nullptr) {
        return true;
    }
    void* content = room_.pool.borrow_page();
    u64* slot = content != nullptr ? newest().insert(key) : nullptr;
    if (slot != nullptr) {
        *slot = address_of(std::memcpy(content, pointer_to<void>(page.value), page_size));
    } else if (content != nullptr) {
        room_.pool.give_back(content);
    }
    return slot != nullptr;
}

[[gnu::noinline]] bool MemoryStore::keep_for_device(CpuId cpu, std::span<const Range> memory) {
    return depth_ == 0 || std::ranges::all_of(memory, [&](Range region) {
               return for_each_page(Physical{region.start}, region.size,
                                    [&](Physical part, size_t, size_t) {
                                        return !watches_.find(part).is_sealed() ||
                                               keep(cpu, part.page(), Origin::guest);
                                    });
           });
}

std::optional<SparseMap::Entry> MemoryStore::take_first() {
    const Locked locked(lock_);
    return newest().take_first();
}

bool MemoryStore::restore_one() {
    const auto entry = take_first();
    if (!entry) {
        watches_.tidy();
        watches_.publish();
        return false;
    }
    const Physical page{entry->key << page_shift};
    memory_.put_back(boot_cpu, page, pointer_to<void>(entry->value));
    room_.pool.give_back(pointer_to<void>(entry->value));
    watches_.reseal(page);
    return true;
}

// Of two copies, the older is the one that the remaining checkpoint needs.
bool MemoryStore::merge_one() {
    const Locked locked(lock_);
    const auto entry = newest().take_first();
    if (!entry) {
        return false;
    }
    if (u64& older = *layers_[depth_ - 2].insert(entry->key); older == 0) {
        older = entry->value;
    } else {
        room_.pool.give_back(pointer_to<void>(entry->value));
    }
    return true;
}

bool MemoryStore::discard_one() {
    const auto entry = take_first();
    if (entry) {
        room_.pool.give_back(pointer_to<void>(entry->value));
    }
    return entry.has_value();
}

// A page that has no copy is sealed, and cannot change while the lock is held.
bool MemoryStore::read(size_t layer, Physical address, std::span<u8> out) {
    const Locked locked(lock_);
    for (; layer < depth_; ++layer) {
        if (const u64* content = layers_[layer].find(address.value >> page_shift)) {
            std::memcpy(out.data(), pointer_to<u8>(*content + address.offset()), out.size());
            return true;
        }
    }
    return memory_.read(address, out);
}

std::optional<MemoryStore::Change> MemoryStore::change_from(Physical page) {
    const Locked locked(lock_);
    const auto entry = newest().first_from(page.value >> page_shift);
    if (!entry) {
        return std::nullopt;
    }
    const Physical found{entry->key << page_shift};
    const auto* before = pointer_to<const u64>(entry->value);
    const auto* now = pointer_to<const volatile u64>(found.value);
    constexpr size_t words = page_size / sizeof(u64);
    return Change{found, !std::equal(before, before + words, now)};
}

} // namespace uw::cow
