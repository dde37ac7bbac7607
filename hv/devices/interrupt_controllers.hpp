// The I/O APICs and the two 8259s. They are the guest's, and are touched only to save and restore
// them, while it is paused.
#pragma once

#include "hv/devices/local_apic.hpp"

namespace uw {

class InterruptControllers {
public:
    struct State {
        StaticVector<u64, 512> entries; // Of each I/O APIC in turn.
        std::array<u32, UW_MAX_IO_APICS> selected{};
        std::array<u8, 2> masks{};
        std::array<u8, 2> level_triggered{};
    };

    // False if memory ran out.
    [[nodiscard]] bool prepare(HostSpace& space, const MemoryMap& map,
                               std::span<const u32, UW_MAX_IO_APICS> addresses);

    // Whether an 8259 has an interrupt in service, which cannot be saved.
    static bool is_serving();
    void save(State& state) const;

    // Masks every line, and ends what an 8259 has in service.
    void silence() const;
    void restore(const State& state) const;

    // A device that signalled by an edge which has been undone would wait for ever, as a keyboard
    // does. So this raises each ISA interrupt but the timers' once. Drivers expect to be called in
    // vain.
    static void repeat_edges(const State& state, LocalApic& apic);

private:
    // Calls `visit(io_apic, pin)` for each, in the order of `entries`.
    template <class Visit>
    void for_each_pin(Visit visit) const;

    StaticVector<u64, UW_MAX_IO_APICS> io_apics_; // Where they are mapped.
};

} // namespace uw
