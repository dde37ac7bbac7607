#include "cow/snapshot.hpp"

namespace uw::cow {
namespace {

constexpr size_t xsave_alignment = 64;

// An unstarted CPU passes.
template <class Test>
bool holds_on_all_cpus(Hypervisor& hypervisor, Test test) {
    return std::ranges::all_of(hypervisor.cpus, [&](Cpu* cpu) {
        bool holds = false;
        return !hypervisor.doorbells.run_on(cpu->id(), [&] { holds = test(*cpu); }) || holds;
    });
}

} // namespace

bool have_cpus_stopped(Hypervisor& hypervisor) {
    return holds_on_all_cpus(hypervisor, [](const Cpu& cpu) { return cpu.is_waiting(); });
}

bool are_interrupts_quiet(Hypervisor& hypervisor) {
    return !InterruptControllers::is_serving() &&
           holds_on_all_cpus(hypervisor, [](Cpu& cpu) { return !cpu.apic().is_serving(); });
}

bool Snapshot::prepare(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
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

void Snapshot::save() {
    Hypervisor& hypervisor = *hypervisor_;
    for (Cpu::State& state : cpus_) {
        state.vcpu.activity = Vcpu::Activity::unstarted;
    }
    on_each_cpu([](Cpu& cpu, Cpu::State& state) { cpu.save(state); });
    hypervisor.timers.save(timers_);
    hypervisor.interrupts.save(interrupts_);
    hypervisor.pci_guard.save(pci_);
    com_ports_.save(hypervisor.uart.ports());
    const Locked locked(hypervisor.disks.lock);
    for (size_t index = 0; disk::Mediator * mediator : hypervisor.disks.mediators()) {
        mediator->save(disks_[index++]);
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
        if (cpus_[cpu->id()].is_started() && hypervisor_->doorbells[cpu->id()].is_unstarted()) {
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
    hypervisor.interrupts.restore(interrupts_);
    com_ports_.restore();
    InterruptControllers::repeat_edges(interrupts_, Cpu::current().apic());
    const Locked locked(hypervisor.disks.lock);
    for (size_t index = 0; disk::Mediator * mediator : hypervisor.disks.mediators()) {
        mediator->restore(disks_[index++]);
    }
}

} // namespace uw::cow
