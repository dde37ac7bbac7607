#include "introspect/hidden/inflation.hpp"

#include "hv/hypervisor.hpp"

namespace uw::hidden {
namespace {

constexpr u64 longest_order_milliseconds = 60'000;

} // namespace

Inflation::Inflation(Hypervisor& hypervisor, processes::Tracker& tracker,
                     std::span<Inflater::CpuState> cpus)
    : hypervisor_(hypervisor), tracker_(tracker),
      inflater_(hypervisor.memory, hypervisor.watches, hypervisor.doorbells, hypervisor.clock,
                *this, cpus) {}

Outcome Inflation::carry_out(const orders::Inflate& wanted, u64 reporter) {
    if (wanted.milliseconds == 0) {
        end("order");
        return Outcome::done;
    }
    if (wanted.milliseconds > longest_order_milliseconds) {
        return Outcome::bad_value;
    }
    if (hypervisor_.boot.inflation == 0) {
        return Outcome::refused;
    }
    if (!hypervisor_.watches.can_hide_code()) {
        return Outcome::unsupported;
    }
    if (std::exchange(round_, wanted.round) != wanted.round) {
        end("order");
        choose_candidates(reporter);
    }
    until_ = now() + hypervisor_.clock.milliseconds(wanted.milliseconds);
    if (!inflater_.is_active()) {
        inflater_.begin(now());
        tell("order");
    }
    return Outcome::done;
}

// The inflater asks the tracker things under its own lock, but has no patch to ask about now.
void Inflation::choose_candidates(u64 reporter) {
    inflater_.forget_candidates();
    tracker_.for_each([&](const processes::Space& space, Ticks) {
        if (space.id != reporter) {
            inflater_.add_candidate(space.id);
        }
    });
}

void Inflation::end(std::string_view cause) {
    if (inflater_.is_active()) {
        inflater_.end(boot_cpu, cause);
        tell(cause);
    }
}

void Inflation::keep_house() {
    if (now() > until_) {
        end("time");
    } else {
        inflater_.sweep(boot_cpu, now());
    }
}

[[gnu::noinline]] void Inflation::follow_advice(Cpu& cpu, Inflater::Occasion occasion) {
    const Vcpu& vcpu = cpu.vcpu();
    const bool is_running = vcpu.activity() == Vcpu::Activity::running;
    const Inflater::Glimpse glimpse{
        .space = is_running ? tracker_.space_on(cpu.id()).id : 0,
        .paging = vcpu.paging(),
        .in_user_mode = vcpu.privilege() == x86::user_privilege,
        .instruction = vcpu.next_instruction(),
        .now = now(),
        .busy = vcpu.busy_clock().read(now()),
    };
    const Inflater::Advice advice = inflater_.look(cpu.id(), glimpse, occasion);
    if (advice.spin_at) {
        cpu.patch_code(*advice.spin_at, jump_to_itself);
    } else {
        cpu.unpatch_code();
    }
    if (advice.look_after != never) {
        cpu.look_by(now() + advice.look_after);
    }
}

void Inflation::tell(std::string_view cause) {
    hypervisor_.reporter.emit(boot_cpu, eventlog::Inflation{.active = inflater_.is_active(),
                                                            .cause = cause,
                                                            .candidates = inflater_.candidates()});
}

bool Inflation::is_alive(const Inflater::Patch& patch) {
    return tracker_.id_at(patch.root) == patch.space;
}

void Inflation::removed(CpuId cpu, const Inflater::Patch& patch, std::string_view cause) {
    const Clock& clock = hypervisor_.clock;
    hypervisor_.reporter.emit(
        cpu, eventlog::InflationPatch{
                 .space = patch.space,
                 .address = patch.site.address().value,
                 .cpu_time = clock.to_nanoseconds(patch.used),
                 .duration = clock.to_nanoseconds(std::max(now(), patch.made) - patch.made),
                 .cause = cause,
             });
}

} // namespace uw::hidden
