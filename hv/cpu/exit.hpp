// Why a vCPU stopped running the guest, in terms that hold for any vendor.
#pragma once

#include "hv/base/address.hpp"
#include "hv/memory/access.hpp"
#include "hv/x86/msr.hpp"
#include "hv/x86/registers.hpp"

#include <array>
#include <string_view>
#include <variant>

namespace uw {

namespace exits {

// The deadline may have come, or the entry was called off. The guest is as it was.
struct Attention {};

// The back end has done all that was needed.
struct Handled {};

// These await emulation: a result and `skip_instruction`, or an exception.
struct Hypercall {};
struct MsrRead {};
struct MsrWrite {};
struct PortAccess {
    u16 port;
    u8 size;
    bool write;
};
struct PortString {
    PortAccess access;
    bool repeated;
    u8 address_bits;
    Virtual address;
};

// CR3 has been loaded, from this operand.
struct RootLoaded {
    u64 operand;
};

// The second-level tables did not allow this.
struct MemoryFault {
    Physical address;
    Access access;
    Origin origin;
};

// With `track_breakpoints`, the guest is at an INT3. It awaits `deliver_breakpoint`, or emulation.
struct Breakpoint {};

// With `track_faults`, an instruction has faulted. It does so again, unless `deliver_fault`
// follows.
struct Fault {
    x86::Vector vector;
    u32 error_code;
    Virtual address; // Of a page fault.
};

// With `guard_controls`, an instruction has yet to run that may change what is guarded. It awaits
// `skip_instruction`, or a step with the guard down.
struct ControlWrite {
    enum class Target : u8 { cr0, cr4, msr, idt, other };

    Target target;
    u64 old_value = 0; // These two are known for the first three targets.
    u64 value = 0;
};

// With `track_idle`, the guest has halted this CPU.
struct Halted {};

// And now an interrupt ends that halt.
struct Woke {};

struct Stepped {};
struct Nmi {};

// The CPU got an INIT, and now waits to be started.
struct Stopped {};
struct Started {};

struct TripleFault {};

// The guest used something that the back end cannot offer, and has been given #GP.
struct Unsupported {
    const char* what;
};

} // namespace exits

using Exit = std::variant<exits::Attention, exits::Handled, exits::Hypercall, exits::MsrRead,
                          exits::MsrWrite, exits::PortAccess, exits::PortString, exits::RootLoaded,
                          exits::MemoryFault, exits::Breakpoint, exits::Fault, exits::ControlWrite,
                          exits::Halted, exits::Woke, exits::Stepped, exits::Nmi, exits::Stopped,
                          exits::Started, exits::TripleFault, exits::Unsupported>;

// The headings under which exits are counted.
enum class ExitReason : u8 {
    cpuid,
    hypercall,
    msr,
    port,
    cr3,
    control_register,
    memory,
    step,
    timer,
    halt,
    wake,
    nmi,
    nmi_window,
    exception,
    init,
    startup,
    breakpoint,
    other,
};

inline constexpr auto exit_reason_names = std::to_array<std::string_view>(
    {"cpuid", "hypercall", "msr", "port", "cr3", "control_register", "memory", "step", "timer",
     "halt", "wake", "nmi", "nmi_window", "exception", "init", "startup", "breakpoint", "other"});
static_assert(exit_reason_names.size() == static_cast<size_t>(ExitReason::other) + 1);

} // namespace uw
