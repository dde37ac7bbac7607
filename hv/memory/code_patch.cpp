#include "hv/memory/code_patch.hpp"

#include <cstring>

namespace uw {

void CodePatch::apply(Physical place, std::span<const u8> bytes) {
    remove();
    const PageWatches::Page shared = watches_.find(place);
    if (!intersects(shared.allowed, Access::execute)) {
        return; // A watcher wants to see each fetch.
    }
    // From the frame that other CPUs fetch, so that it keeps any breakpoints.
    auto* copy = static_cast<u8*>(view_.take_frame());
    std::memcpy(copy, pointer_to<u8>(shared.mapping.frame), page_size);
    std::ranges::copy(bytes, copy + place.offset());

    const Mapping mapping{address_of(copy),
                          watches_.format().with_access(shared.mapping.bits, Access::execute)};
    if (watches_.inspect(
            [&](const PageTable& table) { return view_.remap(table, place.page(), mapping); })) {
        stepper_.run_on(view_.root_address());
        stepper_.confine_to(place);
    }
    place_ = place;
}

bool CodePatch::remove() {
    if (!place_) {
        return false;
    }
    stepper_.leave_view();
    view_.clear();
    place_.reset();
    return true;
}

} // namespace uw
