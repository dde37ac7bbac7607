// What a service is to the hypervisor. One that is off is never called, and adds no exits.
#pragma once

#include "hv/boot.h"
#include "hv/cpu/exit.hpp"
#include "hv/orders/order.hpp"

#include <optional>
#include <span>

namespace uw {

class Cpu;
class Hypervisor;

class Service {
public:
    // As the settings spell it.
    virtual const char* name() const = 0;

    // It can need only those that come before it in `all_services`.
    virtual bool needs(const Service&) const { return false; }

    // What `start` takes that grows with the machine. The loader adds it to the pool of a boot that
    // has the service on.
    virtual u64 pages_needed(u64 /*ram_size*/) const { return 0; }

    // The first turns it on whatever the list of services says. The second keeps it from going off.
    virtual bool is_required_by(const UwBootInfo&) const { return false; }
    virtual bool is_in_use() const { return false; }

    // No CPU runs the guest during these three. `start` comes once, when the service is first
    // turned on, and is false if memory ran out. The others come each time that it is turned on and
    // off.
    [[nodiscard]] virtual bool start(Hypervisor& hypervisor) = 0;
    virtual void begin() {}
    virtual void stop() {}

    // These three run on the boot CPU, with no lock held.
    virtual Outcome obey(Order&) { return Outcome::unknown_order; }
    virtual void host_gone() {}
    virtual void keep_house() {} // Once a tick.

    // The machine may be taken back to any of a stack of moments. These three run on the boot CPU,
    // with the guest paused, for the moment at the top. A service that was off then has not been
    // asked to `remember` it. `recall` comes before memory and CPUs go back, and keeps the moment.
    static constexpr size_t most_moments = 8;
    [[nodiscard]] virtual bool remember(size_t /*moment*/) { return true; } // False: no memory.
    virtual void recall(size_t /*moment*/) {}
    virtual void forget(size_t /*moment*/) {}

    // The rest is called on the CPU that it concerns, with no lock held.

    // A mark or the machine's end is about to be logged, so what happened before must be first.
    virtual void flush(CpuId) {}

    // The places to ask its vCPU for exits, and to give them up.
    virtual void join(Cpu&) {}
    virtual void leave(Cpu&) {}

    // For exits that come and go while it is on: after `join`, a rollback or Request::reconfigure.
    virtual void configure(Cpu&) {}

    // With `track_roots`, CR3 was loaded from this operand. Starting a CPU loads 0.
    virtual void root_loaded(Cpu&, u64 /*operand*/) {}

    // With `track_idle`, the CPU has halted, and its busy clock stands still.
    virtual void halted(Cpu&) {}
    virtual void woke(Cpu&) {}

    // The guest resets the machine. To withhold that, a service must hold the guest.
    virtual bool withholds_reset(CpuId, std::string_view /*cause*/) { return false; }

    // The status for a call of hypercall.h, unless it is not the service's own.
    virtual std::optional<u32> take_hypercall(Cpu&, u64 /*call*/) { return std::nullopt; }

    // With `track_breakpoints`, the CPU is at an INT3. False if that is not the service's own.
    virtual bool take_breakpoint(Cpu&) { return false; }

    // With `track_faults`. True keeps the fault from being delivered.
    virtual bool take_fault(Cpu&, const exits::Fault&) { return false; }

    // For the one service that uses `use_fence`: what may run, of which this address is a part.
    // With nothing, the guest goes on as it now stands.
    virtual Range admit(Cpu&, Physical) { return {}; }

    // For the one service that uses `guard_controls`.
    virtual void take_control_write(Cpu&, const exits::ControlWrite&) {}

    // Someone's `step_once` has ended.
    virtual void stepped(Cpu&) {}

    // Once a tick, if the CPU is busy.
    virtual void sample(Cpu&) {}

    // Someone's `look_by` is due, or the CPU has dropped its code patch.
    virtual void look(Cpu&) {}

protected:
    ~Service() = default;
};

// Defined by the image, which wires the services in.
std::span<Service* const> all_services();

} // namespace uw
