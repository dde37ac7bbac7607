// The untrusted view: the last two lists of processes that the guest handed in.
#pragma once

#include "hv/base/types.hpp"
#include "hv/hypercall.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

namespace uw::hidden {

class Report {
public:
    using List = std::span<const UwProcess>;

    struct Summary {
        u64 processes;   // That have a space of their own.
        u64 nanoseconds; // That they ran since the list before.
    };

    // Where to put a list of this many bytes. Empty if no list has that size.
    std::span<u8> room_for(u64 size);

    // Makes what was put there the latest list. No process can have run for more than `possible`
    // nanoseconds since the one before. Empty, with the latest list kept, if it makes no sense.
    // Another sender's times are not held against it, or one false list would shut true ones out.
    std::optional<Summary> accept(u64 possible, bool has_same_sender);

    void clear() { sizes_ = {}; }

    List latest() const { return list(latest_); }
    bool has(u64 pid) const;

    // These two are for right after `accept`.
    bool is_first() const { return list(1 - latest_).empty(); }

    // Calls `visit(before, now)` for each pid that differs. One of the two may be null.
    template <class Visit>
    void for_each_change(Visit visit) const {
        compare(list(1 - latest_), latest(), visit);
    }

private:
    template <class Visit>
    static void compare(List old, List fresh, Visit visit);

    List list(size_t index) const { return {lists_[index].data(), sizes_[index]}; }

    std::array<std::array<UwProcess, UW_MAX_PROCESSES>, 2> lists_{};
    std::array<size_t, 2> sizes_{};
    size_t latest_ = 0;
};

inline std::string_view name_of(const UwProcess& process) {
    return {std::begin(process.name), std::ranges::find(process.name, 0)};
}

template <class Visit>
void Report::compare(List old, List fresh, Visit visit) {
    auto before = old.begin();
    for (const UwProcess& now : fresh) {
        for (; before != old.end() && before->pid < now.pid; ++before) {
            visit(&*before, nullptr);
        }
        const UwProcess* same =
            before != old.end() && before->pid == now.pid ? &*before++ : nullptr;
        if (same == nullptr || same->cpu_nanoseconds != now.cpu_nanoseconds ||
            same->flags != now.flags || name_of(*same) != name_of(now)) {
            visit(same, &now);
        }
    }
    for (; before != old.end(); ++before) {
        visit(&*before, nullptr);
    }
}

} // namespace uw::hidden
