// Runs the hooks for instructions, returns, faults, disk requests and changes to the kernel.
#include "hv/hypervisor.hpp"
#include "introspect/probes/hooks.hpp"

namespace uw::probes {
namespace {

using orders::Register, orders::Source;

// System V ABI for x86-64, section 3.2.3.
constexpr std::array<Register, Details{}.size()> argument_registers{
    Register::rdi, Register::rsi, Register::rdx, Register::rcx, Register::r8, Register::r9};

Table::Key frame_key(const Hook& hook, u64 rsp, size_t index) {
    return {hook.group, Tables::frames, rsp, hook.id * Tables::entries_a_frame + index};
}

bool put_frame(Table& frames, const Hook& hook, Cpu& cpu, u64 rsp, u64 caller) {
    for (size_t index = 0; index < Tables::entries_a_frame; ++index) {
        const u64 value = index < argument_registers.size()
                              ? cpu.read_register(argument_registers[index])
                              : caller;
        if (frames.put(frame_key(hook, rsp, index), value) == std::nullopt) {
            return false;
        }
    }
    return true;
}

void erase_frame(Table& frames, const Hook& hook, u64 rsp) {
    for (size_t index = 0; index < Tables::entries_a_frame; ++index) {
        frames.put(frame_key(hook, rsp, index), 0);
    }
}

bool is_at_entry(const Hook& hook, const Cpu& cpu) {
    return cpu.vcpu().instruction_pointer().value == hook.address;
}

} // namespace

// What `intercept` is to return, if this is no new hit.
std::optional<bool> Hooks::resume(Hook& hook, Cpu& cpu) {
    if (const auto resumed = questions_.resume(hook, cpu)) [[unlikely]] {
        return (resumed->refusal && refuse(hook, cpu, *resumed->refusal)) || resumed->is_diverted;
    }
    return hook.is_retired ? std::optional{false} : std::nullopt;
}

[[gnu::flatten]] bool Hooks::intercept(Hook& hook, Cpu& cpu, const Details& details) {
    const auto resumed = resume(hook, cpu);
    return resumed ? *resumed : decide(hook, cpu, details);
}

[[gnu::noinline]] bool Hooks::intercept_return(Hook& hook, Cpu& cpu) {
    if (const auto resumed = resume(hook, cpu)) {
        return *resumed;
    }
    if (is_at_entry(hook, cpu)) {
        note_call(hook, cpu);
        return false;
    }
    const auto arguments = take_call(hook, cpu);
    return arguments && decide(hook, cpu, *arguments);
}

bool Hooks::decide(Hook& hook, Cpu& cpu, const Details& details) {
    // Under page-table isolation a process's own tables lack the kernel.
    const bool is_in_process = hook.source == Source::exception && cpu.vcpu().privilege() != 0;
    auto [refusal, asks] =
        hook.run(cpu, tables_, is_in_process ? hook.kernel : cpu.vcpu().paging(), details);
    if (asks && !refusal) {
        if (questions_.ask(hook, cpu, details)) {
            return true;
        }
        refusal = hook.unless_answered;
    }
    return refusal && refuse(hook, cpu, *refusal);
}

[[gnu::noinline]] bool Hooks::refuse(const Hook& hook, Cpu& cpu, u64 value) const {
    Vcpu& vcpu = cpu.vcpu();
    if (hook.source == Source::exception) {
        return true;
    }
    if (hook.source == Source::returning) {
        vcpu.registers()[x86::Gpr::rax] = value;
        return false;
    }
    const auto caller = return_address(cpu);
    return caller && vcpu.write_register(Register::rip, *caller) &&
           vcpu.write_register(Register::rsp, vcpu.read_register(Register::rsp) + sizeof(u64)) &&
           vcpu.write_register(Register::rax, value);
}

std::optional<u64> Hooks::return_address(const Cpu& cpu) const {
    VirtualReader memory(hypervisor_.memory, cpu.vcpu().paging());
    const auto [address, present] = memory.load<u64>(cpu.vcpu().read_register(Register::rsp));
    return present ? std::optional{address} : std::nullopt;
}

// The guest's stack is left alone, and tail calls need no care: each caller gets a trap of its own.
bool Hooks::prepare_return(Hook& hook, Cpu& cpu) {
    const auto caller = is_at_entry(hook, cpu) ? return_address(cpu) : std::nullopt;
    const Virtual site{caller.value_or(0)};
    if (!caller || hook.is_retired || lacks_room_ || breakpoints_.has(hook, site) ||
        questions_.is_waiting_at(cpu)) {
        return false;
    }
    const Translation found = hypervisor_.memory.translate(hook.kernel, site);
    if (!found || found.user || !hypervisor_.memory.is_ram(page_at(found.address))) {
        return false;
    }
    hypervisor_.doorbells.stop_the_world(cpu.id(), [&, id = hook.id] {
        if (Hook* same = find(id); same != nullptr && !breakpoints_.has(*same, site)) {
            lacks_room_ =
                breakpoints_.add(*same, site, found.address, same->kernel) != Outcome::done;
        }
    });
    return true;
}

[[gnu::noinline]] void Hooks::note_call(Hook& hook, Cpu& cpu) {
    const auto caller = return_address(cpu);
    const u64 rsp = cpu.read_register(Register::rsp) + sizeof(u64);
    if (!caller || !breakpoints_.has(hook, {*caller}) ||
        !put_frame(tables_.learned, hook, cpu, rsp, *caller)) {
        ++hook.missed;
        erase_frame(tables_.learned, hook, rsp);
    }
}

[[gnu::noinline]] std::optional<Details> Hooks::take_call(const Hook& hook, const Cpu& cpu) {
    const u64 rsp = cpu.vcpu().read_register(Register::rsp);
    Details arguments{};
    if (tables_.learned.put(frame_key(hook, rsp, arguments.size()), 0) !=
        cpu.vcpu().instruction_pointer().value) {
        return std::nullopt;
    }
    for (size_t index = 0; index < arguments.size(); ++index) {
        arguments[index] = tables_.learned.put(frame_key(hook, rsp, index), 0).value_or(0);
    }
    return arguments;
}

u32 Hooks::fault_vectors() const {
    u32 vectors = 0;
    for (const Hook* hook : all_) {
        vectors |= hook->source == Source::exception ? bit(hook->address) : 0;
    }
    return vectors;
}

bool Hooks::take_fault(Cpu& cpu, const exits::Fault& fault) {
    const u64 vector = static_cast<u8>(fault.vector);
    return std::ranges::any_of(all_, [&](Hook* hook) {
        return hook->source == Source::exception && hook->address == vector &&
               intercept(*hook, cpu, {vector, fault.error_code, fault.address.value});
    });
}

bool Hooks::take_change(Cpu& cpu, orders::Change change, const Details& details) {
    return std::ranges::any_of(all_, [&](Hook* hook) {
        return hook->source == Source::integrity && hook->address == static_cast<u64>(change) &&
               !hook->is_retired && hook->run(cpu, tables_, hook->kernel, details).refusal;
    });
}

disk::Verdict Hooks::judge(disk::Request& request, u64 after_hook) {
    const Details details{request.device, static_cast<u64>(request.op), request.sector,
                          request.sectors};
    Cpu& cpu = Cpu::current();
    for (Hook* hook : all_) {
        if (hook->source != Source::disk || hook->id <= after_hook || hook->is_retired) {
            continue;
        }
        const Hook::Decision decision = hook->run(cpu, tables_, hook->kernel, details);
        const bool refuses = decision.refusal != std::nullopt;
        if (decision.asks && !refuses && questions_.ask(*hook, cpu, details, &request)) {
            return disk::Verdict::hold;
        }
        if (refuses || (decision.asks && hook->unless_answered != std::nullopt)) {
            return disk::Verdict::fail;
        }
    }
    return disk::Verdict::pass;
}

void Hooks::poll() {
    const auto release_next = [this] {
        const auto held = questions_.take_answered_request();
        if (held) {
            hypervisor_.disks.release(*held->request, held->is_refused
                                                          ? disk::Verdict::fail
                                                          : judge(*held->request, held->probe));
        }
        return held.has_value();
    };
    while (release_next()) {
    }
}

} // namespace uw::probes
