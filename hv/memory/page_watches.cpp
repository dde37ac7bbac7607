#include "hv/memory/page_watches.hpp"

#include <bit>

namespace uw {

PageWatches::PageWatches(PagePool& pool, x86::Table& root, const SecondLevelFormat& format,
                         Invalidator& invalidator, unsigned address_bits, const Mtrrs& types)
    : pool_(pool), table_(pool, root, format.shape()), format_(format), invalidator_(invalidator),
      memory_{0, bit(std::min(address_bits, PageTable::address_bits))}, types_(types) {}

bool PageWatches::map_all_memory() {
    return table_.map(memory_, {0, format_.with_access(0, Access::all)}) && apply_types(true);
}

bool PageWatches::conceal(Range range) {
    concealed_ = range;
    const u64 zeros = address_of(pool_.take_page());
    return zeros != 0 && table_.update(range, [&](Range block, Mapping old) {
        return block.size == page_size ? std::optional{Mapping{zeros, old.bits}} : std::nullopt;
    });
}

std::optional<PageWatches::Watch> PageWatches::add_watcher(PageWatcher& watcher, Access access) {
    if (unused_bits_ == 0) {
        return std::nullopt;
    }
    const unsigned place = std::countr_zero(unused_bits_);
    unused_bits_ &= ~bit(place);
    subscriptions_[place] = {&watcher, access};
    return static_cast<Watch>(bit(place));
}

template <class Visit>
void PageWatches::for_each_subscription(u64 bits, Visit visit) const {
    for (u64 rest = bits & watch_bits; rest != 0; rest &= rest - 1) {
        visit(subscriptions_[std::countr_zero(rest)]);
    }
}

Access PageWatches::allowed_by(u64 bits) const {
    Access allowed = (bits & PageTable::sealed) != 0 ? Access::read | Access::execute : Access::all;
    for_each_subscription(bits,
                          [&](Subscription each) { allowed = without(allowed, each.access); });
    return format_.expressible(allowed);
}

Mapping PageWatches::with_mark(Mapping old, u64 mark, bool is_set) const {
    const u64 bits = is_set ? old.bits | mark : old.bits & ~mark;
    return {old.frame, format_.with_access(bits, allowed_by(bits))};
}

Mapping PageWatches::with_watch(Mapping old, Watch watch, bool watched) const {
    return with_mark(old, bit_of(watch), watched);
}

bool PageWatches::set_watched(Watch watch, Range range, bool watched) {
    const auto change = [&](Mapping old) { return with_watch(old, watch, watched); };
    return memory_.contains(range) &&
           ((range.size == page_size && table_.update_small_page(range.start, change)) ||
            split_and_set_watched(watch, range, watched));
}

// The first pass only splits, so that running out of memory leaves no half of a watch.
[[gnu::noinline]] bool PageWatches::split_and_set_watched(Watch watch, Range range, bool watched) {
    return table_.update(range, [](Range, Mapping old) { return std::optional{old}; }) &&
           table_.update(range, [&](Range, Mapping old) {
               return std::optional{with_watch(old, watch, watched)};
           });
}

bool PageWatches::watch(Watch watch, Range range) {
    const bool done = add_watch(watch, range);
    if (done) {
        publish();
    }
    return done;
}

bool PageWatches::add_watch(Watch watch, Range range) {
    const Locked locked(lock_);
    if (set_watched(watch, range, true)) {
        return true;
    }
    rejoin_untidy_blocks();
    return set_watched(watch, range, true);
}

// Granting more needs no invalidation. A CPU that has cached the stricter entry faults once, which
// drops that entry (Intel SDM volume 3, section 30.4.3.1), and then finds the access allowed.
bool PageWatches::unwatch(Watch watch, Range range) {
    const Locked locked(lock_);
    if (!set_watched(watch, range, false)) {
        return false;
    }
    constexpr u64 span = x86::entry_span(2);
    for (u64 block = range.start & ~(span - 1); block < range.end(); block += span) {
        note_untidy(block);
    }
    return true;
}

void PageWatches::seal(Keeper& keeper, u64 end) {
    const Locked locked(lock_);
    constexpr u64 span = x86::entry_span(PageTable::top_level);
    keeper_ = &keeper;
    sealed_ = {0, std::min((end + span - 1) & -span, memory_.size)};
    table_.seal(sealed_);
    invalidator_.invalidate_all_cpus();
}

bool PageWatches::set_sealed(Range range, bool sealed) {
    const auto change = [&](Mapping old) { return with_mark(old, PageTable::sealed, sealed); };
    return (range.size == page_size && table_.update_small_page(range.start, change)) ||
           table_.update(range, [&](Range, Mapping old) { return std::optional{change(old)}; });
}

bool PageWatches::unseal(Physical page) {
    const Locked locked(lock_);
    table_.lower_seals(page.value);
    return set_sealed(page_at(page), false);
}

bool PageWatches::unseal_outside(const MemoryMap& map, Physical page) {
    const Locked locked(lock_);
    for (x86::Level level = table_.lower_seals(page.value); level > 1; --level) {
        const u64 size = x86::entry_span(level);
        if (const Range block{page.value & -size, size}; !map.touches_ram(block)) {
            return set_sealed(block, false);
        }
    }
    return set_sealed(page_at(page), false);
}

void PageWatches::reseal(Physical page) {
    const Locked locked(lock_);
    table_.lower_seals(page.value);
    if (set_sealed(page_at(page), true)) {
        note_untidy(page.value & -x86::entry_span(2));
    } else {
        table_.seal(sealed_);
    }
}

// Each block is a whole leaf or a whole table of small pages, so nothing is split.
void PageWatches::unseal_all() {
    const Locked locked(lock_);
    for (u64 address = 0; address < sealed_.end();) {
        const x86::Level level = table_.lower_seals(address);
        const u64 size = x86::entry_span(std::max(level, 2U));
        set_sealed({address & -size, size}, false);
        const u64 next = (address & -size) + size;
        // A table of large pages can be rejoined only after the last of them.
        if (level == 1 || (level == 2 && next % x86::entry_span(3) == 0)) {
            note_untidy(address);
        }
        address = next;
    }
    sealed_ = {};
    rejoin_untidy_blocks();
}

// The watch has split any large page, so this needs no memory.
void PageWatches::fetch_from(Physical page, u64 frame) {
    const Locked locked(lock_);
    static_cast<void>(table_.update(page_at(page), [&](Range, Mapping old) {
        return std::optional{Mapping{frame, old.bits}};
    }));
    invalidator_.invalidate_all_cpus();
}

void PageWatches::note_untidy(u64 block) {
    // The latest are the likeliest.
    for (size_t index = untidy_.size(); index-- != 0;) {
        if (untidy_[index] == block) {
            return;
        }
    }
    if (untidy_.full()) {
        rejoin_untidy_blocks();
    }
    untidy_.push_back(block);
}

void PageWatches::tidy() {
    const Locked locked(lock_);
    rejoin_untidy_blocks();
}

[[gnu::noinline]] void PageWatches::rejoin_untidy_blocks() {
    StaticVector<x86::Table*, 2 * max_untidy_blocks> unlinked;
    while (!untidy_.empty()) {
        const u64 block = untidy_.pop_back();
        for (const x86::Level level : {2, 3}) {
            if (x86::Table* table = table_.rejoin(block, level)) {
                unlinked.push_back(table);
            }
        }
    }
    if (unlinked.empty()) {
        return;
    }
    invalidator_.invalidate_all_cpus(); // CPUs cache the links between tables too.
    for (x86::Table* table : unlinked) {
        pool_.give_back(table);
    }
}

bool PageWatches::apply_types(bool may_split) {
    return table_.update(memory_, [&](Range block, Mapping old) -> std::optional<Mapping> {
        // Concealed pages show a frame of the hypervisor's, whose type the guest has no say in.
        const auto type =
            concealed_.overlaps(block) ? MemoryType::write_back : types_.type_of(block);
        if (!type && may_split) {
            return std::nullopt;
        }
        return Mapping{old.frame,
                       format_.with_type(old.bits, type.value_or(MemoryType::uncacheable))};
    });
}

void PageWatches::set_types(const Mtrrs& types) {
    const Locked locked(lock_);
    if (types == types_) {
        return;
    }
    // Blocks that the old ranges cut are rejoined, or a guest could drain the pool by moving one.
    const Mtrrs old_types = std::exchange(types_, types);
    if (!apply_types(true)) {
        apply_types(false); // A large page of mixed types becomes uncacheable: slow, but right.
    }
    old_types.for_each_range([&](Range range) { note_untidy(range.start); });
    rejoin_untidy_blocks();
    invalidator_.invalidate_all_cpus();
}

PageWatches::Page PageWatches::find(Physical address) {
    const Locked locked(lock_);
    const Mapping mapping = table_.find(address.value);
    return {mapping, allowed_by(mapping.bits),
            concealed_.contains(address.value) ? mapping.frame : address.page().value};
}

Verdict PageWatches::before_access(const Page& page, CpuId cpu, Physical address, Access access,
                                   Origin origin) {
    Verdict verdict = Verdict::allow;
    for_each_subscription(page.mapping.bits, [&](Subscription each) {
        if (intersects(each.access, access)) {
            verdict = std::max(verdict, each.watcher->before_access(cpu, address, access, origin));
        }
    });
    return verdict;
}

void PageWatches::after_write(const Page& page, CpuId cpu, Physical address) {
    for_each_subscription(page.mapping.bits, [&](Subscription each) {
        if (intersects(each.access, Access::write)) {
            each.watcher->after_write(cpu, address.page());
        }
    });
}

} // namespace uw
