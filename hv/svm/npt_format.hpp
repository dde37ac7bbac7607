// Nested page tables have the processor's ordinary entries (AMD APM volume 2, section 15.25).
#pragma once

#include "hv/memory/second_level.hpp"

namespace uw::svm {

class NptFormat final : public SecondLevelFormat {
public:
    // On an entry that is not present: the page may be run, though not read. See CodeView.
    // The processor ignores the rest of such an entry, so this can be its bit for global pages.
    static constexpr u64 hidden_code = bit(8);

    constexpr explicit NptFormat(bool huge_pages) : huge_pages_(huge_pages) {}

    TableShape shape() const override {
        return {x86::entry::present | x86::entry::writable | x86::entry::user |
                    x86::entry::accessed,
                huge_pages_ ? 3U : 2U};
    }

    bool walks_are_writes() const override { return true; }

    Access expressible(Access wanted) const override {
        return intersects(wanted, Access::read) ? wanted : without(wanted, Access::write);
    }

    // Every access counts as a user's. With the accessed and dirty bits set beforehand, the
    // processor never writes to the tables.
    u64 with_access(u64 bits, Access allowed) const override {
        using namespace x86::entry;
        return (bits & ~(present | writable | no_execute | hidden_code)) | user | accessed | dirty |
               (intersects(allowed, Access::read) ? present : 0) |
               (intersects(allowed, Access::write) ? writable : 0) |
               (intersects(allowed, Access::execute) ? 0 : no_execute) |
               (allowed == Access::execute ? hidden_code : 0);
    }

    // The bits index the hypervisor's PAT, which is as at reset. Its "uncacheable minus" lets the
    // guest's own PAT ask for write-combining.
    u64 with_type(u64 bits, MemoryType type) const override {
        using namespace x86::entry;
        return (bits & ~(write_through | cache_disable)) |
               (type == MemoryType::write_back      ? 0
                : type == MemoryType::write_through ? write_through
                                                    : cache_disable);
    }

private:
    bool huge_pages_;
};

} // namespace uw::svm
