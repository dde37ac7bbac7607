#include "hv/memory/watched_step.hpp"

#include <cstring>

namespace uw {

[[gnu::flatten]] void WatchedStep::on_fault(Physical address, Access access, Origin origin) {
    PageWatches::Page shared = watches_.find(address);
    if (shared.is_sealed() && intersects(access, Access::write)) [[unlikely]] {
        close(); // The view has its own copies of the seals.
        if (!watches_.ask_keeper(cpu_, address, origin)) {
            return;
        }
        shared = watches_.find(address);
    }
    if (without(access, shared.allowed) == Access::none) {
        close(); // The watch has been lifted, and the fault came from a stale copy of the entry.
        return;
    }
    // Watchers must also hear of a read that cannot be kept out once the access is let in.
    if (watches_.format().expressible(access) != access) {
        access = access | Access::read;
    }
    const Verdict verdict = watches_.before_access(shared, cpu_, address, access, origin);
    if (verdict == Verdict::handled) {
        close();
        return;
    }
    let_through(address.page(), shared, access, verdict);
}

void WatchedStep::bypass_substitute(Physical page) {
    let_through(page, watches_.find(page), Access::read | Access::execute, Verdict::allow);
}

[[gnu::noinline]] void WatchedStep::let_through(Physical page, const PageWatches::Page& shared,
                                                Access access, Verdict verdict) {
    if (!open(page, shared, access, verdict)) {
        close(); // A long string instruction filled the view with pages that it is done with.
        open(page, shared, access, verdict);
    }
    instruction_ = stepper_.instruction_pointer();
    stepper_.step_on(view_.root_address());
}

WatchedStep::OpenPage* WatchedStep::find_open(Physical page) {
    OpenPage* found = std::ranges::find(open_, page, &OpenPage::address);
    return found == open_.end() ? nullptr : found;
}

bool WatchedStep::open(Physical page, const PageWatches::Page& shared, Access access,
                       Verdict verdict) {
    OpenPage* opened = find_open(page);
    if (opened == nullptr) {
        if (!open_.push_back({page, shared, Access::none, nullptr})) {
            return false;
        }
        opened = find_open(page);
    }
    if (verdict == Verdict::refuse && opened->decoy == nullptr) {
        void* decoy = view_.take_frame();
        if (decoy == nullptr) {
            return false;
        }
        if (intersects(without(access, shared.allowed), Access::read | Access::execute)) {
            std::memset(decoy, 0, page_size);
        } else {
            std::memcpy(decoy, pointer_to<void>(shared.data_frame), page_size);
        }
        opened->decoy = decoy;
    }
    opened->granted = opened->granted | access;
    const u64 bits =
        watches_.format().with_access(shared.mapping.bits, shared.allowed | opened->granted);
    const u64 frame = opened->decoy != nullptr             ? address_of(opened->decoy)
                      : opened->granted == Access::execute ? shared.mapping.frame
                                                           : shared.data_frame;
    return watches_.inspect([&](const PageTable& table) {
        return view_.remap(table, page, {frame, bits});
    });
}

void WatchedStep::on_step() {
    if (stepper_.instruction_pointer() == instruction_) {
        report_writes(); // A string instruction has done one round, and keeps the view.
    } else {
        close();
    }
}

void WatchedStep::report_writes() {
    for (const OpenPage& page : open_) {
        if (intersects(page.granted, Access::write) && page.decoy == nullptr) {
            watches_.after_write(page.shared, cpu_, page.address);
        }
    }
}

void WatchedStep::leave_view() {
    stepper_.leave_view();
    ++count_;
    report_writes();
    open_.clear();
    view_.clear();
}

} // namespace uw
