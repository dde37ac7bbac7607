// EPT's entries and its pointer (Intel SDM volume 3, sections 26.6.11 and 30.3.2).
#pragma once

#include "hv/memory/second_level.hpp"

namespace uw::vmx {

class EptFormat final : public SecondLevelFormat {
public:
    constexpr EptFormat(bool huge_pages, bool execute_only)
        : huge_pages_(huge_pages), execute_only_(execute_only) {}

    // Accessed and dirty bits stay off: with them, every page walk would count as a write.
    static constexpr u64 pointer_to_root(u64 root) {
        return root | walk_length.place(PageTable::top_level - 1) |
               static_cast<u64>(MemoryType::write_back);
    }

    TableShape shape() const override {
        return {access_field.place(static_cast<u64>(Access::all)), huge_pages_ ? 3U : 2U,
                access_field.place(static_cast<u64>(Access::write))};
    }

    Access expressible(Access wanted) const override {
        if (intersects(wanted, Access::read)) {
            return wanted;
        }
        return execute_only_ ? without(wanted, Access::write) : Access::none;
    }

    u64 with_access(u64 bits, Access allowed) const override {
        return (bits & ~access_field.mask()) | access_field.place(static_cast<u64>(allowed));
    }

    // "Ignore PAT" stays clear, so that the guest's PAT combines with this type as with an MTRR's.
    u64 with_type(u64 bits, MemoryType type) const override {
        return (bits & ~type_field.mask()) | type_field.place(static_cast<u64>(type));
    }

private:
    static constexpr BitField access_field{0, 3}; // In the same order as Access.
    static constexpr BitField type_field{3, 3};
    static constexpr BitField walk_length{3, 3};

    bool huge_pages_;
    bool execute_only_;
};

} // namespace uw::vmx
