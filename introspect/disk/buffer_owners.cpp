#include "introspect/disk/buffer_owners.hpp"

namespace uw::disk {
namespace {

// A small process has about a dozen tables.
constexpr u64 tables_a_second = 128;
constexpr u64 most_tables_at_once = 2048;

constexpr u64 writable_by_user = x86::entry::present | x86::entry::user | x86::entry::writable;

} // namespace

u64 BufferOwners::recall(Physical frame) {
    Owner* owner = std::ranges::find(owners_, frame, &Owner::frame);
    if (owner == owners_.end()) {
        return 0;
    }
    const Translation found = memory_.translate(owner->paging, owner->address);
    if (found && found.address == frame && tracker_.id_at(owner->paging.root) == owner->space) {
        return owner->space;
    }
    owners_.remove(*owner);
    return 0;
}

u64 BufferOwners::search(Physical frame, Paging::Mode mode) {
    const u64 earned = (now() - refilled_) / (clock_.seconds(1) / tables_a_second);
    tables_left_ = std::min(tables_left_ + earned, most_tables_at_once);
    refilled_ = earned != 0 ? now() : refilled_;

    Owner owner{frame, 0, {mode, {}}, {}};
    tracker_.find_youngest([&](const processes::Space& space) {
        owner.paging.root = space.first.root;
        const auto address =
            search_table(frame, space.first.root, owner.paging.levels(), x86::table_entries / 2);
        owner.space = address ? space.id : 0;
        owner.address = address.value_or(Virtual{});
        return address || tables_left_ == 0;
    });
    if (owner.space != 0) {
        remember(owner);
    }
    return owner.space;
}

// Gives the address within the table's span.
// NOLINTNEXTLINE(misc-no-recursion): at most as deep as the paging has levels.
std::optional<Virtual> BufferOwners::search_table(Physical frame, Physical table, x86::Level level,
                                                  unsigned entries) {
    const auto contents = memory_.table_at(table);
    if (!contents || level == 0 || tables_left_ == 0) {
        return std::nullopt;
    }
    --tables_left_;
    for (unsigned index = 0; index < entries; ++index) {
        const u64 entry = (*contents)[index];
        if ((entry & writable_by_user) != writable_by_user) {
            continue;
        }
        const u64 span = x86::entry_span(level);
        const u64 target = entry & x86::entry::frame;
        if (!x86::is_leaf(entry, level)) {
            if (const auto below = search_table(frame, {target}, level - 1, x86::table_entries)) {
                return *below + index * span;
            }
        } else if ((target ^ frame.value) < span) {
            return Virtual{index * span + frame.value % span};
        }
    }
    return std::nullopt;
}

void BufferOwners::remember(const Owner& owner) {
    if (!owners_.push_back(owner)) {
        owners_[oldest_++ % owners_.size()] = owner;
    }
}

} // namespace uw::disk
