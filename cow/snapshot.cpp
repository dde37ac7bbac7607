#include "cow/snapshot.hpp"

namespace uw::cow {
namespace {

static_assert(Service::most_moments <= disk::Mediator::most_moments);

constexpr size_t xsave_alignment = 64;
constexpr u64 startup_microseconds = 50;
constexpr unsigned most_startups = 20;

// An unstarted CPU passes.
template <class Test>
bool holds_on_all_cpus(Hypervisor& hypervisor, Test test) {
    return std::ranges::all_of(hypervisor.cpus, [&](Cpu* cpu) {
        bool holds = false;
        return !hypervisor.doorbells.run_on(cpu->id(), [&] { holds = test(*cpu); }) || holds;
    });
}

// False if it does not answer, as when an APIC is off.
bool start_into_pause(Hypervisor& hypervisor, Cpu& cpu) {
    const Doorbell& doorbell = hypervisor.doorbells[cpu.id()];
    for (unsigned sent = 0; sent < most_startups && doorbell.is_unstarted(); ++sent) {
        Cpu::current().apic().send_startup(cpu.apic());
        const Ticks end = now() + hypervisor.clock.microseconds(startup_microseconds);
        while (doorbell.is_unstarted() && now() < end) {
            relax();
        }
    }
    bool is_waiting = false;
    while (!is_waiting &&
           hypervisor.doorbells.run_on(cpu.id(), [&] { is_waiting = cpu.is_waiting(); })) {
    }
    return is_waiting;
}

} // namespace

bool have_cpus_stopped(Hypervisor& hypervisor) {
    return holds_on_all_cpus(hypervisor, [](const Cpu& cpu) { return cpu.is_waiting(); });
}

bool are_interrupts_quiet(Hypervisor& hypervisor) {
    return !InterruptControllers::is_serving() &&
           holds_on_all_cpus(hypervisor, [](Cpu& cpu) { return !cpu.apic().is_serving(); });
}

bool Snapshot::prepare(Hypervisor& hypervisor, size_t moment) {
    hypervisor_ = &hypervisor;
    moment_ = moment;
    const size_t area = (DirectRegisters::area_size() + xsave_alignment) & -xsave_alignment;
    if (cpus_.empty()) {
        const auto areas = hypervisor.pool.take_pages(pages_for(area * hypervisor.cpus.size()));
        cpus_ =
            areas.empty() ? cpus_ : hypervisor.pool.make_array<Cpu::State>(hypervisor.cpus.size());
        for (size_t id = 0; id < cpus_.size(); ++id) {
            cpus_[id].direct.use(areas.subspan(id * area, area));
        }
    }
    return !cpus_.empty();
}

template <class Work>
void Snapshot::on_each_cpu(Work work) {
    holds_on_all_cpus(*hypervisor_, [&](Cpu& cpu) {
        if (cpu.is_waiting()) {
            work(cpu, cpus_[cpu.id()]);
        }
        return true;
    });
}

// The guest's next instruction may send a start-up IPI, which is lost unless its CPU waits for it.
void Snapshot::await_unstarted_cpus() const {
    for (CpuId id = 0; id < cpus_.size(); ++id) {
        while (!cpus_[id].is_started() && hypervisor_->doorbells.run_on(id, [] {})) {
        }
    }
}

void Snapshot::save() {
    Hypervisor& hypervisor = *hypervisor_;
    for (Cpu::State& state : cpus_) {
        state.vcpu.activity = Vcpu::Activity::unstarted;
        state.is_saved = false;
    }
    on_each_cpu([](Cpu& cpu, Cpu::State& state) { cpu.save(state); });
    const auto started = std::ranges::count_if(hypervisor.cpus, [&](Cpu* cpu) {
        return !cpus_[cpu->id()].is_saved && start_into_pause(hypervisor, *cpu);
    });
    if (started != 0) {
        on_each_cpu([](Cpu& cpu, Cpu::State& state) {
            if (!state.is_saved) {
                cpu.save(state);
                cpu.stop_again(state);
            }
        });
    }
    await_unstarted_cpus();
    hypervisor.timers.save(timers_);
    hypervisor.interrupts.save(interrupts_);
    hypervisor.pci_guard.save(pci_);
    com_ports_.save(hypervisor.uart.ports());
    hypervisor.controllers.save(moment_);
    const Locked locked(hypervisor.disks.lock);
    for (disk::Mediator* mediator : hypervisor.disks.mediators()) {
        mediator->save(moment_);
    }
}

// The boot CPU's APIC and the disk controllers must work for the next steps.
void Snapshot::silence_devices() {
    hypervisor_->interrupts.silence();
    hypervisor_->cpus[boot_cpu]->silence(cpus_[boot_cpu]);
    hypervisor_->pci_guard.restore(pci_);
}

bool Snapshot::start_cpus() {
    bool have_started = true;
    for (Cpu* cpu : hypervisor_->cpus) {
        if (cpus_[cpu->id()].is_saved && hypervisor_->doorbells[cpu->id()].is_unstarted()) {
            Cpu::current().apic().send_startup(cpu->apic());
            have_started = false;
        }
    }
    return have_started && have_cpus_stopped(*hypervisor_);
}

void Snapshot::silence_cpus() {
    on_each_cpu([](Cpu& cpu, const Cpu::State& state) { cpu.silence(state); });
}

// What takes interrupts comes before what raises them.
void Snapshot::restore() {
    Hypervisor& hypervisor = *hypervisor_;
    hypervisor.timers.restore(timers_);
    on_each_cpu([](Cpu& cpu, const Cpu::State& state) { cpu.restore(state); });
    await_unstarted_cpus();
    hypervisor.interrupts.restore(interrupts_);
    com_ports_.restore();
    InterruptControllers::repeat_edges(interrupts_, Cpu::current().apic());
    hypervisor.controllers.restore(moment_);
    const Locked locked(hypervisor.disks.lock);
    for (disk::Mediator* mediator : hypervisor.disks.mediators()) {
        mediator->restore(moment_);
    }
}

} // namespace uw::cow
