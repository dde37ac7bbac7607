// The one owner of the second-level tables, which map the guest's physical memory one to one.
//
// Each watcher has a bit in every leaf entry, and a page's permissions follow from the bits that
// are set. So any number of pages can be watched at no cost in memory but that of the tables.
#pragma once

#include "hv/base/static_vector.hpp"
#include "hv/memory/memory_map.hpp"
#include "hv/memory/second_level.hpp"

namespace uw {

// If watchers disagree, the later of these wins.
enum class Verdict : u8 {
    allow,   // The instruction runs once with access, on this CPU alone.
    refuse,  // It runs, but its write is discarded, and a read or a fetch gets zeros.
    handled, // The watcher emulated it, or lifted the watch: the guest resumes as it now stands.
};

// Watchers are called with no lock held, so they may change watches. For the same reason a call
// may still arrive just after the watch was lifted.
class PageWatcher {
public:
    virtual Verdict before_access(CpuId, Physical, Access, Origin) { return Verdict::allow; }

    // An allowed write may have changed this page. The writing CPU has run nothing since.
    virtual void after_write(CpuId, Physical) {}

protected:
    ~PageWatcher() = default;
};

// Hears of the first write to each sealed page, before any watcher does.
class Keeper {
public:
    // It must `unseal` the page to let the write go ahead. Or else it returns false, and sees to it
    // that the guest does not just try again.
    virtual bool keep(CpuId cpu, Physical page, Origin origin) = 0;

protected:
    ~Keeper() = default;
};

class PageWatches {
    // All that both vendors ignore in a leaf, but for the seal.
    static constexpr u64 watch_bits = BitField{52, 11}.mask() | BitField{9, 2}.mask();

public:
    // One watcher's interest in one kind of access. Its value is its bit.
    enum class Watch : u64 {};

    struct Page {
        Mapping mapping;
        Access allowed;
        u64 data_frame; // What reads and writes reach. Fetches reach the mapping's frame.

        bool is_sealed() const { return (mapping.bits & PageTable::sealed) != 0; }
    };

    PageWatches(PagePool& pool, x86::Table& root, const SecondLevelFormat& format,
                Invalidator& invalidator, unsigned address_bits, const Mtrrs& types);

    // These three are for times when no CPU runs the guest. False or empty means that the pool, or
    // the supply of watches, ran out.
    [[nodiscard]] bool map_all_memory();
    [[nodiscard]] bool conceal(Range range); // The guest gets a page of zeros in its place.
    std::optional<Watch> add_watcher(PageWatcher& watcher, Access access);

    // The range is page-aligned. On return, no CPU can make the access unseen. False means that
    // there was no memory to split a large page, or that the range is outside the address space;
    // nothing has changed then.
    [[nodiscard]] bool watch(Watch watch, Range range);
    bool unwatch(Watch watch, Range range);

    // For many pages in a row. Other CPUs may miss such a watch until `publish` has returned.
    [[nodiscard]] bool add_watch(Watch watch, Range range);
    void publish() { invalidator_.invalidate_all_cpus(); }

    // Seals all memory below `end`, and perhaps more, in a time that does not grow with it.
    void seal(Keeper& keeper, u64 end);
    void unseal_all();

    // False if there was no memory to split a large page.
    [[nodiscard]] bool unseal(Physical page);

    // The same for a page that is not RAM. No rollback seals it again, so its neighbours go with
    // it, or a guest could fill the pool with tables for good.
    [[nodiscard]] bool unseal_outside(const MemoryMap& map, Physical page);

    // Seals one page again. Other CPUs may miss that until `publish` has returned.
    void reseal(Physical page);

    // For a write to a sealed page. If true, `find` it again.
    [[nodiscard]] bool ask_keeper(CpuId cpu, Physical address, Origin origin) {
        return keeper_->keep(cpu, address.page(), origin);
    }

    bool is_watched_by(Watch watch, Physical page) {
        const Locked locked(lock_);
        return (table_.find(page.value).bits & bit_of(watch)) != 0;
    }

    // Calls `act` if the page has no other watch and no seal, and before it can get one.
    template <class Act>
    bool if_watched_only_by(Watch watch, Physical page, Act act) {
        const Locked locked(lock_);
        const u64 marks = table_.find(page.value).bits & (watch_bits | PageTable::sealed);
        const bool is_alone = marks == bit_of(watch);
        if (is_alone) {
            act();
        }
        return is_alone;
    }

    // Makes the guest fetch a page's instructions from `frame`, which may be the page itself again.
    // For as long as they differ, the page must be watched for reads and writes.
    void fetch_from(Physical page, u64 frame);

    // Gives all memory the types of `types`.
    void set_types(const Mtrrs& types);

    // Restores large pages where watches were lifted. It is put off until this call, because the
    // guest tends to reuse a page at once.
    void tidy();

    // Whether a page can be run but not read.
    bool can_hide_code() const { return format_.expressible(Access::execute) == Access::execute; }

    bool covers(Physical address) const { return memory_.contains(address.value); }
    Page find(Physical address);

    // These tell the watchers of a page, as `find` gave it.
    Verdict before_access(const Page& page, CpuId cpu, Physical address, Access access,
                          Origin origin);
    void after_write(const Page& page, CpuId cpu, Physical address);

    const SecondLevelFormat& format() const { return format_; }
    u64 root_address() const { return address_of(&table_.root()); }

    // Calls `read(const PageTable&)` while the tables stand still.
    template <class Read>
    auto inspect(Read read) {
        const Locked locked(lock_);
        return read(std::as_const(table_));
    }

private:
    struct Subscription {
        PageWatcher* watcher;
        Access access;
    };

    static constexpr size_t max_untidy_blocks = 32;

    static u64 bit_of(Watch watch) { return static_cast<u64>(watch); }

    template <class Visit>
    void for_each_subscription(u64 bits, Visit visit) const;
    Access allowed_by(u64 bits) const;
    Mapping with_mark(Mapping old, u64 mark, bool is_set) const;
    Mapping with_watch(Mapping old, Watch watch, bool watched) const;
    bool set_sealed(Range range, bool sealed);
    bool set_watched(Watch watch, Range range, bool watched);
    bool split_and_set_watched(Watch watch, Range range, bool watched);
    bool apply_types(bool may_split);
    void note_untidy(u64 block);
    void rejoin_untidy_blocks();

    Spinlock lock_;
    PagePool& pool_;
    PageTable table_;
    const SecondLevelFormat& format_;
    Invalidator& invalidator_;
    Range memory_;
    Range concealed_;
    Mtrrs types_;
    Keeper* keeper_ = nullptr;
    Range sealed_;
    u64 unused_bits_ = watch_bits;
    std::array<Subscription, 64> subscriptions_{}; // By the place of the watch's bit.
    StaticVector<u64, max_untidy_blocks> untidy_;
};

} // namespace uw
