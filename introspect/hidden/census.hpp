// Pairs each of the guest's reports with the address spaces of that instant, and logs both. The
// host does the statistics. Only what changed is sent, since the link is slow.
#pragma once

#include "hv/report/reporter.hpp"
#include "introspect/hidden/inflater.hpp"
#include "introspect/hidden/report.hpp"
#include "introspect/hidden/roster.hpp"

namespace uw::hidden {

class Census {
public:
    Census(Reporter& log, const Clock& clock, Roster& roster, const Report& report,
           Inflater& inflater)
        : log_(log), clock_(clock), roster_(roster), report_(report), inflater_(inflater) {}

    // For the report that was just accepted, from the space `sender`.
    void take(CpuId cpu, u64 sender, Report::Summary summary);

    // Returns the number of the census that it belongs to, or 0 if there is none.
    u64 send_whole_list(CpuId cpu);

private:
    void send_changes(CpuId cpu);

    Reporter& log_;
    const Clock& clock_;
    Roster& roster_;
    const Report& report_;
    Inflater& inflater_;
    u64 number_ = 0;
};

} // namespace uw::hidden
