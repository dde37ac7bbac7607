#include "introspect/hidden/report.hpp"

namespace uw::hidden {

std::span<u8> Report::room_for(u64 size) {
    const size_t spare = 1 - latest_;
    const bool fits = size % sizeof(UwProcess) == 0 && size <= sizeof lists_[spare];
    sizes_[spare] = fits ? size / sizeof(UwProcess) : 0;
    return {reinterpret_cast<u8*>(lists_[spare].data()), sizes_[spare] * sizeof(UwProcess)};
}

std::optional<Report::Summary> Report::accept(u64 possible, bool has_same_sender) {
    const List fresh = list(1 - latest_);
    Summary summary{};
    const UwProcess* previous = nullptr;
    for (const UwProcess& process : fresh) {
        if ((previous != nullptr && previous->pid >= process.pid) ||
            process.flags > UW_PROCESS_SPACELESS) {
            return std::nullopt;
        }
        summary.processes += process.flags == 0 ? 1 : 0;
        previous = &process;
    }

    // A pid whose time went back has been used again. One that is new, and yet has run for too
    // long, has been left out until now.
    bool is_possible = !fresh.empty();
    compare(latest(), fresh, [&](const UwProcess* before, const UwProcess* now) {
        if (now == nullptr) {
            return;
        }
        const bool goes_on = before != nullptr && before->cpu_nanoseconds <= now->cpu_nanoseconds;
        const u64 ran = now->cpu_nanoseconds - (goes_on ? before->cpu_nanoseconds : 0);
        summary.nanoseconds += ran <= possible ? ran : 0;
        is_possible = is_possible && (ran <= possible || !goes_on || !has_same_sender);
    });
    if (!is_possible) {
        return std::nullopt;
    }
    latest_ = 1 - latest_;
    return summary;
}

bool Report::has(u64 pid) const {
    return std::ranges::binary_search(latest(), pid, {}, &UwProcess::pid);
}

} // namespace uw::hidden
