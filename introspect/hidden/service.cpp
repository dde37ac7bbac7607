#include "introspect/hidden/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::hidden {
namespace {

// `uw report` sends 20 a second at the very most, and at least one in 7.5 seconds.
constexpr u64 reports_a_second = 25;
constexpr u64 ticks_a_second = 1000 / Cpu::tick_milliseconds;
constexpr u64 patience = 10 * ticks_a_second;
constexpr u64 patience_for_first_report = 120 * ticks_a_second;
constexpr u64 ticks_between_alerts = 600 * ticks_a_second;

// On average. The host counts on it.
constexpr u64 milliseconds_between_samples = 100;

// With no report to prompt it, the other two views are compared this often.
constexpr u64 ticks_between_comparisons = 2 * ticks_a_second;

} // namespace

HiddenService::Parts::Parts(Hypervisor& hypervisor, processes::Tracker& tracker, Listener& listener,
                            std::span<Inflater::CpuState> cpus)
    : report_limit(hypervisor.clock.seconds(1) / reports_a_second, reports_a_second),
      roster(tracker), inflation(hypervisor, tracker, cpus),
      census(hypervisor.reporter, hypervisor.clock, roster, report, inflation.inflater()),
      cross_view(hypervisor.memory, roster, listener) {}

bool HiddenService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    Listener& listener = *this;
    const auto cpus = hypervisor.pool.make_array<Inflater::CpuState>(hypervisor.cpus.size());
    parts_ = hypervisor.pool.make<Parts>(hypervisor, processes_.tracker(), listener, cpus);
    samples_due_ = hypervisor.pool.make_array<Ticks>(hypervisor.cpus.size());
    return !cpus.empty() && !samples_due_.empty() && parts_ != nullptr &&
           parts_->inflation.inflater().start();
}

void HiddenService::stop() {
    parts_->inflation.end("off");
    parts_->cross_view.disarm();
    parts_->roster.clear();
    parts_->report.clear();
    hearing_ = {};
}

// The reporter's next list follows one that is older than the last, so the comparing starts anew.
void HiddenService::recall(size_t) {
    parts_->inflation.end("rollback");
    const Locked locked(lock_);
    parts_->roster.clear();
    parts_->report.clear();
    hearing_ = {};
}

// At fixed times the samples would keep step with the guest's scheduler, and meet the same
// processes.
void HiddenService::look(Cpu& cpu) {
    Ticks& due = samples_due_[cpu.id()];
    if (now() >= due) {
        if (cpu.vcpu().privilege() == x86::user_privilege && !hypervisor_->pause.holds(cpu.id())) {
            processes_.tracker().note_user_sample(cpu.id());
        }
        const Ticks longest = hypervisor_->clock.milliseconds(2 * milliseconds_between_samples);
        due = now() + (now() * golden_ratio >> 32) % longest;
    }
    cpu.look_by(due);
    look(cpu, Inflater::Occasion::timer);
}

Outcome HiddenService::obey(Order& order) {
    const Locked locked(lock_);
    return order.offer<orders::SendReport, orders::Inflate, orders::ArmViews>(*this);
}

Outcome HiddenService::carry_out(const orders::SendReport&, Order& order) {
    return order.answer(orders::SendReport::Answer{parts_->census.send_whole_list(boot_cpu)});
}

Outcome HiddenService::carry_out(const orders::Inflate& wanted, Order&) {
    return parts_->inflation.carry_out(wanted, hearing_.sender);
}

Outcome HiddenService::carry_out(const orders::ArmViews& wanted, Order&) {
    return parts_->cross_view.arm(wanted);
}

std::optional<u32> HiddenService::take_hypercall(Cpu& cpu, u64 call) {
    if (call != UW_CALL_REPORT) {
        return std::nullopt;
    }
    if (!parts_->report_limit.admit(now())) {
        hypervisor_->reporter.alert(cpu.id(), AlertKind::reporter_flood,
                                    "the guest sends more reports than `uw report` ever does");
        return UW_STATUS_TOO_FAST;
    }
    const Locked locked(lock_);
    return take_report(cpu);
}

u32 HiddenService::take_report(Cpu& cpu) {
    Vcpu& vcpu = cpu.vcpu();
    const u64 size = vcpu.registers()[x86::Gpr::rsi];
    if (size > UW_MAX_PROCESSES * sizeof(UwProcess)) {
        return refuse(cpu.id(), UW_STATUS_TOO_LONG, "a report has too many processes to compare");
    }
    if (!hypervisor_->memory.read(vcpu.paging(), {vcpu.registers()[x86::Gpr::rdi]},
                                  parts_->report.room_for(size),
                                  vcpu.privilege() == x86::user_privilege)) {
        return UW_STATUS_UNREADABLE;
    }

    // The last list may have been read at any time after the one before it was handed in.
    const Clock& clock = hypervisor_->clock;
    const Ticks elapsed = now() + clock.seconds(1) - hearing_.heard_at[1];
    const u64 sender = processes_.space_on(cpu.id()).id;
    const auto summary = parts_->report.accept(
        clock.to_nanoseconds(elapsed) * hypervisor_->cpus.size(), sender == hearing_.sender);
    if (!summary) {
        return refuse(cpu.id(), UW_STATUS_NONSENSE,
                      "a report is malformed, or has more CPU time than has passed");
    }

    parts_->census.take(cpu.id(), sender, *summary);
    if (sender != hearing_.sender && parts_->roster.find(hearing_.sender) != nullptr) {
        hypervisor_->reporter.alert(cpu.id(), AlertKind::reporter_rival,
                                    "a second process sends reports, while the first still lives");
    }
    hearing_ = {sender, {now(), hearing_.heard_at[0]}};
    if (compares_views()) {
        parts_->cross_view.compare(cpu.id(), &parts_->report);
    }
    return UW_STATUS_OK;
}

u32 HiddenService::refuse(CpuId cpu, u32 status, std::string_view why) {
    hypervisor_->reporter.alert(cpu, AlertKind::reporter_nonsense, why);
    return status;
}

void HiddenService::keep_house() {
    parts_->inflation.keep_house();
    if (hypervisor_->pause.holds(boot_cpu)) {
        return;
    }
    const Locked locked(lock_);
    mind_silence();
    if (hearing_.silent_ticks != 0 && hearing_.silent_ticks % ticks_between_comparisons == 0 &&
        compares_views()) {
        parts_->roster.refresh();
        parts_->cross_view.compare(boot_cpu, nullptr);
    }
}

// The wait for a first report starts with the first process, however long the firmware takes.
void HiddenService::mind_silence() {
    const bool is_first = parts_->report.latest().empty();
    if (is_first && hearing_.silent_ticks == 0 && parts_->roster.refresh() == 0) {
        return;
    }
    if (++hearing_.silent_ticks % ticks_between_alerts ==
        (is_first ? patience_for_first_report : patience)) {
        hypervisor_->reporter.alert(boot_cpu, AlertKind::reporter_silent,
                                    is_first ? "no report has come: run `uw report` in the guest"
                                             : "the guest's reports have stopped");
    }
}

bool HiddenService::compares_views() {
    return parts_->cross_view.is_armed() && hypervisor_->services.find(names_.name()) != nullptr;
}

void HiddenService::mismatch(CpuId cpu, const eventlog::CensusMismatch& event) {
    hypervisor_->reporter.emit(cpu, event);
}

void HiddenService::broken_list(CpuId cpu) {
    hypervisor_->reporter.alert(cpu, AlertKind::task_list,
                                "the kernel's list of tasks is broken, or too long to compare");
}

} // namespace uw::hidden
