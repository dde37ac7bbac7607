// Which services are on. Iterating gives those. They change only while no CPU runs the guest, so
// the CPUs read this with no lock.
#pragma once

#include "hv/base/static_vector.hpp"
#include "hv/service.hpp"

namespace uw {

class Services {
public:
    // Bit N stands for `all_services()[N]`.
    using Set = u64;
    using Names = StaticVector<char, 256>;

    Service* const* begin() const { return list_.begin(); }
    Service* const* end() const { return list_.end(); }

    Set on() const { return on_; }

    // Empty if there is no such service.
    static Set named(std::string_view name);
    static Set with_needs(Set set);
    static Set at_boot(const UwBootInfo& boot);
    static u64 pages_needed(Set set, u64 ram_size);
    static Names names(Set set); // With commas between them.

    // Null if it is off.
    Service* find(std::string_view name) const;

    // Turns just these on. False, with none changed, if memory ran out.
    [[nodiscard]] bool change_to(Set wanted, Hypervisor& hypervisor);

    // Has a CPU join and leave services, and returns those that it has now joined.
    Set follow(Cpu& cpu, Set joined) const;

private:
    Set on_ = 0;
    Set started_ = 0;
    StaticVector<Service*, 32> list_;
};

} // namespace uw
