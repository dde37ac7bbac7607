#include "introspect/hidden/census.hpp"

namespace uw::hidden {
namespace {

using eventlog::CensusList;

// So that a reader who has joined late, or lost a part, has the list again.
constexpr u64 censuses_between_whole_lists = 60;

// Sends a list in as many parts as it takes.
class ListWriter {
public:
    ListWriter(Reporter& log, CpuId cpu, u64 number, bool whole)
        : log_(log), cpu_(cpu), event_{.number = number, .whole = whole} {}

    void list(const UwProcess& process) {
        add(listed_, CensusList::Listed{process.pid, name_of(process), process.cpu_nanoseconds,
                                        process.flags == UW_PROCESS_SPACELESS});
    }

    void strike(const UwProcess& process) { add(gone_, CensusList::Gone{process.pid}); }

    void finish() {
        event_.last = true;
        send();
    }

private:
    void add(auto& rows, const auto& row) {
        if (!rows.add(row)) {
            send();
            rows.add(row);
        }
    }

    void send() {
        event_.listed = listed_.bytes();
        event_.gone = gone_.bytes();
        log_.emit(cpu_, event_);
        ++event_.part;
        listed_.clear();
        gone_.clear();
    }

    Reporter& log_;
    CpuId cpu_;
    CensusList event_;
    CensusList::ListedRows listed_;
    CensusList::GoneRows gone_;
};

} // namespace

void Census::take(CpuId cpu, u64 sender, Report::Summary summary) {
    const u64 spaces = roster_.refresh();
    if (number_++ % censuses_between_whole_lists == 0) {
        send_whole_list(cpu);
    } else {
        send_changes(cpu);
    }

    // Most new spaces will be gone by the next census, so they get no row yet.
    eventlog::Census::RanRows rows;
    u64 other_time = 0;
    for (Member& member : roster_.members()) {
        const Member::Use before = std::exchange(member.counted, member.use);
        const bool is_new = std::exchange(member.is_new, false);
        if (member.use.cpu_time == before.cpu_time) {
            continue;
        }
        const eventlog::Census::Ran row{
            .space = member.id,
            .cpu_time = clock_.to_nanoseconds(member.use.cpu_time - before.cpu_time),
            .user_samples = member.use.user_samples - before.user_samples,
            .spin_time = clock_.to_nanoseconds(inflater_.take_spin_time(member.id)),
        };
        other_time += is_new || !rows.add(row) ? row.cpu_time : 0;
    }
    log_.emit(cpu, eventlog::Census{.number = number_,
                                    .reporter = sender,
                                    .spaces = spaces,
                                    .processes = summary.processes,
                                    .reported_time = summary.nanoseconds,
                                    .other_time = other_time,
                                    .ran = rows.bytes()});
}

u64 Census::send_whole_list(CpuId cpu) {
    if (report_.latest().empty()) {
        return 0;
    }
    ListWriter writer(log_, cpu, number_, true);
    for (const UwProcess& process : report_.latest()) {
        writer.list(process);
    }
    writer.finish();
    return number_;
}

void Census::send_changes(CpuId cpu) {
    ListWriter writer(log_, cpu, number_, report_.is_first());
    report_.for_each_change([&](const UwProcess* before, const UwProcess* now) {
        now != nullptr ? writer.list(*now) : writer.strike(*before);
    });
    writer.finish();
}

} // namespace uw::hidden
