#include "introspect/hidden/cross_view.hpp"

#include "hv/orders/range_job.hpp"

namespace uw::hidden {
namespace {

enum View : u8 { tasks = 1, reported = 2 };
constexpr auto view_names =
    std::to_array<std::string_view>({"", "tasks", "report", "tasks,report"});

// In the order in which the programs put them out.
enum Walked : u8 { walked_root, walked_pid, walked_task };
enum Claimed : u8 { users, owner };
enum Described : u8 { pid, ppid, uid, name, exe };

// These bound the work of one exit.
constexpr size_t max_tasks = 4 * Roster::capacity;
constexpr size_t max_inquiries = 256;

// A list that another CPU is changing can seem broken, but not this often in a row.
constexpr unsigned broken_walks_for_alert = 3;

bool is_number(const probes::Value& value) {
    return value.kind == orders::Value::number;
}

} // namespace

Outcome CrossView::arm(const orders::ArmViews& wanted) {
    const auto paging = paging_of(wanted.root, wanted.levels);
    if (!paging || !std::ranges::all_of(std::array{wanted.walk, wanted.claim, wanted.describe},
                                        probes::Program::is_valid)) {
        return Outcome::bad_value;
    }
    paging_ = paging;
    head_ = wanted.head;
    broken_walks_ = 0;
    walk_.load(wanted.walk);
    claim_.load(wanted.claim);
    describe_.load(wanted.describe);
    for (Member& member : roster_.members()) {
        member.told = 0;
    }
    return Outcome::done;
}

// A process that is starting or ending is in some views and not in others. So a view must miss a
// space twice in a row, and by the second time it has had a whole interval to catch up.
void CrossView::compare(CpuId cpu, const Report* report) {
    if (!paging_) {
        return;
    }
    VirtualReader kernel(memory_, *paging_);
    if (!walk(kernel, report)) {
        if (++broken_walks_ == broken_walks_for_alert) {
            listener_.broken_list(cpu);
        }
        return;
    }
    broken_walks_ = 0;

    const u8 unasked = report != nullptr ? 0 : reported;
    size_t inquiries = 0;
    for (Member& member : roster_.members()) {
        if ((member.found_in & tasks) == 0 && ++inquiries > max_inquiries) {
            continue;
        }
        const u8 missed_by = views_that_miss(kernel, member, report) & ~unasked;
        const u8 missing = (missed_by & member.missed_by) | (member.told & unasked);
        member.missed_by = missed_by | (member.missed_by & unasked);
        if (missing != member.told && ++inquiries <= max_inquiries) {
            member.told = missing;
            tell(cpu, kernel, member);
        }
    }
}

bool CrossView::walk(VirtualReader& kernel, const Report* report) {
    for (Member& member : roster_.members()) {
        member.found_in = 0;
        member.task = 0;
    }
    u64 node = head_;
    for (size_t count = 0; count < max_tasks; ++count) {
        probes::Values values(storage_);
        const auto next = run(walk_, kernel, nullptr, node, values);
        Member* member = is_number(values[walked_root])
                             ? roster_.find(Physical{values[walked_root].number})
                             : nullptr;
        if (member != nullptr) {
            const bool is_reported = report != nullptr && report->has(values[walked_pid].number);
            member->found_in |= tasks | (is_reported ? reported : 0);
            member->task = member->task != 0 ? member->task : values[walked_task].number;
        }
        if (!next || next == head_) {
            return next.has_value();
        }
        node = *next;
    }
    return false;
}

u8 CrossView::views_that_miss(VirtualReader& kernel, Member& member, const Report* report) {
    if ((member.found_in & tasks) != 0) {
        return reported & ~member.found_in;
    }
    const probes::Values claim = fetch(claim_, kernel, member.root.value >> page_shift);
    if (is_number(claim[users]) && claim[users].number == 0) {
        return 0; // It is being torn down, which can take long.
    }
    member.task = claim[owner].number;
    const probes::Value its_pid = fetch(describe_, kernel, member.task)[pid];
    const bool is_reported = report != nullptr && is_number(its_pid) && report->has(its_pid.number);
    return tasks | (is_reported ? 0 : reported);
}

void CrossView::tell(CpuId cpu, VirtualReader& kernel, const Member& member) {
    const probes::Values values = fetch(describe_, kernel, member.task);
    listener_.mismatch(cpu, {.space = member.id,
                             .missing_from = view_names[member.told],
                             .pid = values[pid].number,
                             .ppid = values[ppid].number,
                             .uid = values[uid].number,
                             .name = values[name].text(),
                             .exe = values[exe].text()});
}

// The values last until the next call.
probes::Values CrossView::fetch(const probes::Program& program, VirtualReader& kernel,
                                u64 argument) {
    probes::Values values(storage_);
    if (argument != 0) {
        run(program, kernel, nullptr, argument, values);
    }
    return values;
}

} // namespace uw::hidden
