// Looks for each address space in the kernel's list of tasks and in the report. The host, which
// knows the guest's kernel, gives the programs that read its structures: see docs/orders.md.
#pragma once

#include "eventlog/events.hpp"
#include "hv/orders/order.hpp"
#include "introspect/hidden/report.hpp"
#include "introspect/hidden/roster.hpp"
#include "introspect/probes/interpreter.hpp"

namespace uw::hidden {

class CrossView {
public:
    class Listener {
    public:
        virtual void mismatch(CpuId cpu, const eventlog::CensusMismatch& event) = 0;
        virtual void broken_list(CpuId cpu) = 0;

    protected:
        ~Listener() = default;
    };

    CrossView(const GuestMemory& memory, Roster& roster, Listener& listener)
        : memory_(memory), roster_(roster), listener_(listener) {}

    // What is missing is told anew, for a host that has just come.
    Outcome arm(const orders::ArmViews& wanted);
    void disarm() { paging_.reset(); }
    bool is_armed() const { return paging_.has_value(); }

    // The roster must be fresh, and so must the report, if one is given.
    void compare(CpuId cpu, const Report* report);

private:
    bool walk(VirtualReader& kernel, const Report* report);
    u8 views_that_miss(VirtualReader& kernel, Member& member, const Report* report);
    void tell(CpuId cpu, VirtualReader& kernel, const Member& member);
    probes::Values fetch(const probes::Program& program, VirtualReader& kernel, u64 argument);

    const GuestMemory& memory_;
    Roster& roster_;
    Listener& listener_;
    std::optional<Paging> paging_;
    u64 head_ = 0;
    unsigned broken_walks_ = 0;
    probes::Program walk_;
    probes::Program claim_;
    probes::Program describe_;
    std::array<u8, 2 * page_size> storage_{};
};

} // namespace uw::hidden
