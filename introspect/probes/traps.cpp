#include "introspect/probes/traps.hpp"

namespace uw::probes {

bool Traps::start() {
    const auto watch = watches_.add_watcher(*this, Access::read | Access::write);
    watch_ = watch.value_or(watch_);
    return watch.has_value();
}

Traps::Copy* Traps::copy_of(Physical page) {
    Copy* found = std::ranges::find(copies_, page, &Copy::page);
    return found != copies_.end() ? found : nullptr;
}

Traps::Trap* Traps::find(Physical place, Anchor anchor) {
    return std::ranges::find_if(traps_, [&](const Trap& each) {
        return each.place == place && each.anchor.address == anchor.address;
    });
}

bool Traps::has(Physical place) const {
    return std::ranges::any_of(
        traps_, [&](const Trap& each) { return each.place == place && !each.is_lost; });
}

// Linux fills code that it frees with INT3s, and may hand it out again under the same mapping.
bool Traps::notice_loss(Trap& trap) const {
    constexpr u64 freed_code = u64{0x0101'0101'0101'0101} * int3;
    const auto [paging, address] = trap.anchor;
    if (!trap.is_lost && paging.levels() != 0 && are_tables_whole_) {
        trap.is_lost = memory_.translate(paging, address).address != trap.place ||
                       memory_.load<u64>(trap.place) == freed_code;
    }
    return trap.is_lost;
}

bool Traps::has_lost_any() {
    const Locked locked(refresh_lock_);
    return std::ranges::any_of(traps_, [&](Trap& each) { return notice_loss(each); });
}

Outcome Traps::insert(Physical place, Anchor anchor) {
    const Physical page = place.page();
    if (!watches_.can_hide_code()) {
        return Outcome::unsupported;
    }
    if (!memory_.is_ram(page_at(page))) {
        return Outcome::not_ram;
    }
    if (traps_.full()) {
        return Outcome::no_memory;
    }
    if (copy_of(page) == nullptr) {
        auto* bytes = static_cast<u8*>(pool_.take_page());
        if (bytes == nullptr) {
            return Outcome::no_memory;
        }
        if (!watches_.watch(watch_, page_at(page))) {
            pool_.give_back(bytes);
            return Outcome::no_memory;
        }
        copies_.push_back({page, bytes});
        watches_.fetch_from(page, address_of(bytes));
    }
    traps_.push_back({place, anchor});
    after_write(boot_cpu, page);
    return Outcome::done;
}

void Traps::remove(Physical place, Anchor anchor) {
    const Physical page = place.page();
    traps_.remove(*find(place, anchor));
    if (std::ranges::any_of(traps_, [&](const Trap& each) { return each.place.page() == page; })) {
        after_write(boot_cpu, page);
    } else if (Copy* copy = copy_of(page)) {
        watches_.fetch_from(page, page.value);
        watches_.unwatch(watch_, page_at(page));
        pool_.give_back(copy->bytes);
        copies_.remove(*copy);
    }
}

void Traps::after_write(CpuId, Physical page) {
    if (const Copy* copy = copy_of(page)) {
        const Locked locked(refresh_lock_);
        refresh(*copy);
    }
}

// Other CPUs run from the copy meanwhile. So a word changes in one store, with its traps in place,
// and kernels that patch their text in steps find each step made in its turn.
void Traps::refresh(const Copy& copy) {
    std::array<u64, page_size / sizeof(u64)> wanted; // NOLINT: filled below.
    const std::span bytes{reinterpret_cast<u8*>(wanted.data()), page_size};
    if (!memory_.read(copy.page, bytes)) {
        return;
    }
    for (Trap& trap : traps_) {
        if (trap.place.page() == copy.page && !notice_loss(trap)) {
            bytes[trap.place.offset()] = int3;
        }
    }
    auto* words = reinterpret_cast<volatile u64*>(copy.bytes);
    for (size_t index = 0; index < wanted.size(); ++index) {
        if (words[index] != wanted[index]) {
            words[index] = wanted[index];
        }
    }
}

} // namespace uw::probes
