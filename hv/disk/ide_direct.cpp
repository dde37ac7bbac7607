// The commands that no service cares about. They go straight to the device, and are followed only
// so that nothing else is given to it meanwhile.
#include "hv/disk/ide_channel.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::disk {

using namespace ata::status;

// False if its registers make it a request after all.
[[gnu::noinline]] bool IdeChannel::take_direct(CpuId cpu, u8 code) {
    if (code == ata::set_features && !ata::is_harmless_feature(task_.last(ata::features))) {
        return false;
    }
    if (is_lent()) {
        phase_ = Phase::held;
        loan_.command = code;
    } else {
        run_direct(cpu, code);
    }
    return true;
}

void IdeChannel::run_direct(CpuId cpu, u8 code) {
    const bool registers_matter = code == ata::set_features || code == ata::set_multiple_mode;
    if (registers_matter && !select(task_)) {
        return;
    }
    phase_ = Phase::direct;
    direct_ = {code};
    halt_engine();
    if (registers_matter) {
        issue(task_, code, false);
    } else {
        // Only a reset wakes a device that sleeps, so it would not serve an own request.
        x86::out(ports_.task.start + ata::command,
                 code == ata::sleep ? ata::standby_immediate : code);
    }
    if (code == ata::execute_diagnostic) {
        task_.amend(ata::device, 0);
    }
    start_engine_for_guest(cpu);
}

// A guest may go by the multiple that firmware has set, and that it finds in the identity.
[[gnu::noinline]] u32 IdeChannel::read_direct(unsigned size) {
    const u32 value = x86::in(ports_.task.start, size);
    if (const size_t offset = ata::multiple_in_identity - direct_.bytes_read;
        direct_.command == ata::identify_device && offset < size) {
        multiples_[selected()] = value >> (8 * offset);
    }
    direct_.bytes_read += size;
    return value;
}

[[gnu::noinline]] u8 IdeChannel::notice_direct(u8 status) {
    if (!is_at_work(status)) {
        phase_ = Phase::idle;
        if (direct_.command == ata::set_multiple_mode && is_success(status)) {
            multiples_[selected()] = task_.last(ata::count);
        }
    }
    return status;
}

} // namespace uw::disk
