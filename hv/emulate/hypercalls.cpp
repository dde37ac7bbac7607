#include "hv/emulate/hypercalls.hpp"

#include "hv/hypercall.h"
#include "hv/hypervisor.hpp"

namespace uw {
namespace {

using x86::Gpr;

constexpr u64 marks_a_second = 1000;
constexpr u64 mark_burst = 1000;

u32 offer_to_services(Cpu& cpu, u64 call) {
    for (Service* service : cpu.hypervisor().services) {
        if (const auto status = service->take_hypercall(cpu, call)) {
            return *status;
        }
    }
    return UW_STATUS_OFF;
}

} // namespace

Hypercalls::Hypercalls(const Clock& clock)
    : mark_limit_(clock.seconds(1) / marks_a_second, mark_burst) {}

void Hypercalls::emulate(Cpu& cpu) {
    u64& call = cpu.vcpu().registers()[Gpr::rax];
    if (call != UW_CALL_MARK && call != UW_CALL_REPORT) {
        cpu.vcpu().raise(x86::Vector::invalid_opcode);
        return;
    }
    call = call == UW_CALL_MARK ? mark(cpu) : offer_to_services(cpu, call);
    cpu.vcpu().skip_instruction();
}

u32 Hypercalls::mark(Cpu& cpu) {
    const u64 tsc = cpu.time().tsc();
    Hypervisor& hypervisor = cpu.hypervisor();
    Vcpu& vcpu = cpu.vcpu();
    const Virtual address{vcpu.registers()[Gpr::rdi]};
    const u64 size = vcpu.registers()[Gpr::rsi];

    std::array<u8, UW_MAX_MARK_SIZE> text{};
    if (size > text.size()) {
        return UW_STATUS_TOO_LONG;
    }
    if (!hypervisor.memory.read(vcpu.paging(), address, {text.data(), size},
                                vcpu.privilege() == x86::user_privilege)) {
        return UW_STATUS_UNREADABLE;
    }
    if (!mark_limit_.admit(now())) {
        return UW_STATUS_TOO_FAST;
    }
    hypervisor.flush(cpu.id());
    hypervisor.reporter.emit(
        cpu.id(), eventlog::Mark{.text = {reinterpret_cast<const char*>(text.data()), size},
                                 .tsc = tsc,
                                 .exits = hypervisor.total_exits()});
    return UW_STATUS_OK;
}

} // namespace uw
