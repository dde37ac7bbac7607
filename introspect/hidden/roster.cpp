#include "introspect/hidden/roster.hpp"

namespace uw::hidden {

// Both lists go by rising id, and new spaces come last, so a member only ever moves down.
u64 Roster::refresh() {
    const size_t old_size = std::exchange(size_, 0);
    size_t old = 0;
    u64 count = 0;
    tracker_.for_each([&](const processes::Space& space, Ticks cpu_time) {
        if (++count > capacity) {
            return;
        }
        while (old < old_size && members_[old].id < space.id) {
            ++old;
        }
        Member& member = members_[size_++];
        member = old < old_size ? members_[old++] : Member{space.id, space.first.root};
        member.use = {std::max(cpu_time, member.use.cpu_time), space.user_samples};
    });
    return count;
}

Member* Roster::find(u64 id) {
    const auto found = std::ranges::lower_bound(members(), id, {}, &Member::id);
    return found != members().end() && found->id == id ? &*found : nullptr;
}

} // namespace uw::hidden
