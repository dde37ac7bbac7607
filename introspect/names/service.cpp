#include "introspect/names/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::names {
namespace {

// In the order in which the program puts them out. It may leave the last out.
enum Position : u8 { pid, ppid, uid, process_name, exe, argv, task };

struct CpuRegisters final : probes::Occasion {
    explicit CpuRegisters(Cpu& source) : cpu(source) {}
    u64 read(orders::Register name) override { return cpu.read_register(name); }

    Cpu& cpu;
};

} // namespace

bool NameService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    program_ = hypervisor.pool.make<probes::Program>();
    return program_ != nullptr;
}

Outcome NameService::carry_out(const orders::ArmNames& arm, Order&) {
    if (!probes::Program::is_valid(arm.program)) {
        return Outcome::bad_value;
    }
    Outcome outcome{};
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
        stop();
        program_->load(arm.program);
        linear_ = arm.linear;
        outcome = probes_.breakpoints().add(*this, {arm.address}, {arm.physical});
    });
    return outcome;
}

[[gnu::flatten]] void NameService::hit(Cpu& cpu) {
    std::array<u8, probes::Values::max_bytes> storage; // NOLINT: too hot to clear.
    probes::Values values(storage);
    VirtualReader memory(hypervisor_->memory, cpu.vcpu().paging(), linear_);
    CpuRegisters registers(cpu);
    run(*program_, memory, &registers, 0, values);

    bool incomplete = false;
    for (size_t position = 0; position < task; ++position) {
        incomplete = incomplete || values[position].kind == orders::Value::missing;
    }
    const processes::Space space = processes_.space_on(cpu.id());
    const auto compartment = compartments_.is_on()
                                 ? compartments_.compartment_of(values[task].number)
                                 : compartments::Name{};
    hypervisor_->reporter.emit(cpu.id(),
                               eventlog::ProcessExec{
                                   .space = space.id,
                                   .pid = values[pid].number,
                                   .ppid = values[ppid].number,
                                   .uid = values[uid].number,
                                   .exe = values[exe].text(),
                                   .argv = values[argv].text(),
                                   .name = values[process_name].text(),
                                   .previous_space = space.entered_from,
                                   .truncated = values[argv].kind == orders::Value::truncated,
                                   .exe_truncated = values[exe].kind == orders::Value::truncated,
                                   .incomplete = incomplete,
                                   .compartment = compartment.text(),
                               });
}

} // namespace uw::names
