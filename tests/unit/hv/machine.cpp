#include "tests/unit/hv/machine.hpp"

#include "hv/base/clock.hpp"
#include "hv/emulate/cpuid_policy.hpp"
#include "hv/host/panic.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/fallible.hpp"

#include <stdexcept>
#include <sys/mman.h>

namespace uw {
namespace {

model::Machine* the_machine = nullptr;
model::Processor* running = nullptr;
const vmx::PortBitmap no_ports;
const CpuidPolicy cpuid({}, true);

void require(bool condition, const char* what) {
    if (!condition) {
        throw std::logic_error(what);
    }
}

// The manual's EPT entry: permissions in bits 0 to 2, the type in 3 to 5, a large page in bit 7.
constexpr u64 frame_bits = 0x000f'ffff'ffff'f000;

// With no more permissions than the link that leads to its table.
u64 entry_in(u64 link, u64 address, x86::Level level) {
    const u64 table = link & frame_bits;
    require(model::reserved.contains(table), "the processor walked a table outside the pool");
    return model::word_at(table + 8 * ((address >> (3 + 9 * level)) & 511)) & (link | ~u64{7});
}

bool ends_walk(u64 entry, x86::Level level) {
    return (entry & 7) == 0 || level == 1 || (entry & 0x80) != 0;
}

model::Leaf decode(u64 entry, u64 address, x86::Level level) {
    const u64 size = bit(3 + 9 * level);
    const u64 type = (entry >> 3) & 7;
    require((entry & 3) != 2 && type != 2 && type != 3 && type != 7 &&
                (entry & frame_bits) % size == 0,
            "EPT misconfiguration");
    return {(entry & frame_bits) + address % size, size, static_cast<Access>(entry & 7),
            static_cast<MemoryType>(type)};
}

} // namespace

void panic(const char* reason, u64) {
    throw std::logic_error(reason);
}

bool x86::try_write_xcr(u32, u64) {
    return true;
}

u64 vmx::vmread(u64 field) {
    return running->vmcs[field];
}

void vmx::vmwrite(u64 field, u64 value) {
    running->vmcs[field] = value;
}

void vmx::invept(u64 ept_pointer) {
    running->invept(ept_pointer);
}

void vmx::invvpid(Scope scope, u16 vpid) {
    if (vpid == control::vpid.read()) {
        std::erase_if(running->linear_tlb, [&](const std::string& entry) {
            return scope == Scope::one_context || entry != "global";
        });
    }
}

void vmx::resume_guest(x86::Registers* registers, VmxVcpu* vcpu) {
    running->resume(*registers);
    while (vcpu->answer_at_once()) {
        running->resume(*registers);
    }
}

// In place of launch.cpp, which reads the real processor: a guest in 64-bit mode with PCIDs.
Refusal vmx::VmxVcpu::launch(const Caller&, const HostCpu&) {
    cr3_slots_ = 4;
    cr3_flush_ = Scope::one_context_but_globals;
    cr3_reserved_ = ~low_bits(40);
    control::vpid.write(vpid);
    control::ept_pointer.write(ept_pointer_);
    guest::cr0.write(x86::cr0::paging | x86::cr0::protection);
    guest::cr4.write(x86::cr4::pae | x86::cr4::pcid);
    guest::efer.write(x86::efer::long_mode_active);
    guest::attributes[cs].write(x86::segment::code | x86::segment::long_mode);
    return nullptr;
}

namespace model {

using vmx::Reason;

Mtrrs mtrrs_from(const std::map<u32, u64>& msrs, unsigned address_bits) {
    return {[&](x86::Msr msr) { return msrs.contains(number(msr)) ? msrs.at(number(msr)) : 0; },
            address_bits};
}

Processor::Processor(Machine& machine, CpuId id)
    : vcpu(std::make_unique<vmx::VmxVcpu>(machine.memory, cpuid, machine.watches.root_address(),
                                          no_ports)),
      machine_(machine), id_(id),
      step_(id, machine.watches, *vcpu,
            machine.pool.make_array<x86::Table>(WatchedStep::view_pages)),
      patch_(machine.watches, *vcpu, machine.pool.make_array<x86::Table>(CodePatch::view_pages)) {
    running = this;
    vcpu->launch({}, *pointer_to<HostCpu>(reserved.start));
}

void Processor::invept(u64 ept_pointer) {
    std::erase_if(ept_cache_, [&](const auto& entry) {
        return std::get<0>(entry.first) == (ept_pointer & frame_bits);
    });
}

std::optional<u64> Processor::translate(u64 address, Access access) {
    const u64 root = vmx::control::ept_pointer.read() & frame_bits;
    const auto key = [&](x86::Level level) {
        return std::tuple{root, level, address >> (3 + 9 * level)};
    };
    // The walk starts from the lowest cached entry, however old that is.
    x86::Level level = 1;
    while (level <= 4 && !ept_cache_.contains(key(level))) {
        ++level;
    }
    u64 entry = level <= 4 ? ept_cache_[key(level)] : root | 7;
    while (!ends_walk(entry, level)) {
        entry = entry_in(entry, address, --level);
        if ((entry & 7) != 0) {
            ept_cache_[key(level)] = entry;
        }
    }
    const Leaf leaf = decode(entry, address, level);
    if (without(access, leaf.access) == Access::none) {
        return leaf.frame;
    }
    for (const x86::Level each : {1, 2, 3, 4}) {
        ept_cache_.erase(key(each)); // A violation drops what led to it, and nothing else.
    }
    vmcs[vmx::exit_info::physical_address.encoding] = address;
    exit_with(Reason::ept_violation, static_cast<u64>(access));
    return std::nullopt;
}

bool Processor::exit_with(Reason reason, u64 qualification) {
    vmcs[vmx::exit_info::reason.encoding] = static_cast<u64>(reason);
    vmcs[vmx::exit_info::qualification.encoding] = qualification;
    ++exits;
    return false;
}

void Processor::resume(x86::Registers& registers) {
    done_ = (*instruction_)(registers);
    if (!done_) {
        return;
    }
    vmcs[vmx::guest::rip.encoding] += advance_ ? 3 : 0;
    if ((vmx::control::primary.read() & vmx::primary::monitor_trap) != 0) {
        exit_with(Reason::monitor_trap);
    } else { // The guest runs on; this only hands control back to the test.
        vmcs[vmx::exit_info::reason.encoding] = static_cast<u64>(Reason::preemption_timer);
    }
}

void Processor::serve_requests() {
    running = this;
    Doorbell& bell = machine_.doorbells[id_];
    bell.announce_exit();
    if (bell.take(Request::invalidate)) {
        step_.invalidate();
        patch_.remove();
    }
}

void Processor::patch_code(u64 address, std::span<const u8> bytes) {
    serve_requests();
    patch_.apply({address}, bytes);
}

// One turn of Cpu::run.
bool Processor::enter(const Instruction& instruction) {
    serve_requests();
    Doorbell& bell = machine_.doorbells[id_];
    instruction_ = &instruction;
    vcpu->exit_by(now() + bit(40));
    const Exit exit = vcpu->run();
    if (const auto* fault = std::get_if<exits::MemoryFault>(&exit)) {
        patch_.remove();
        step_.on_fault(fault->address, fault->access, fault->origin);
    } else if (std::holds_alternative<exits::Stepped>(exit)) {
        step_.on_step();
    } else if (const auto* load = std::get_if<exits::RootLoaded>(&exit)) {
        on_root_loaded(load->operand);
    }
    bell.announce(bell.any_posted() ? Doorbell::Presence::host : Doorbell::Presence::guest);
    return done_;
}

void Processor::finish(const Instruction& instruction) {
    for (unsigned entries = 0; !enter(instruction); ++entries) {
        require(entries < 20, "the guest makes no progress");
    }
}

u64 Processor::load(u64 address, Access access) {
    u64 value = 0;
    finish([&](x86::Registers&) {
        const auto frame = translate(address, access);
        value = frame ? word_at(*frame) : 0;
        return frame.has_value();
    });
    return value;
}

bool Processor::try_write_all(const std::vector<u64>& addresses, u64 value) {
    return enter(store(addresses, value));
}

void Processor::write_all(const std::vector<u64>& addresses, u64 value) {
    finish(store(addresses, value));
}

Processor::Instruction Processor::store(const std::vector<u64>& addresses, u64 value) {
    return [this, addresses, value](x86::Registers&) {
        std::vector<u64> frames;
        for (const u64 address : addresses) {
            const auto frame = translate(address, Access::write);
            if (!frame) {
                return false;
            }
            frames.push_back(*frame);
        }
        for (const u64 frame : frames) {
            word_at(frame) = value;
        }
        return true;
    };
}

void Processor::fill(Range range, u64 value) {
    for (u64 address = range.start; address < range.end(); address += sizeof value) {
        advance_ = address + sizeof value == range.end();
        write(address, value);
    }
}

void Processor::load_cr3(u64 value) {
    enter([&](x86::Registers& registers) {
        for (unsigned slot = 0; slot < vmx::control::cr3_target_count.read(); ++slot) {
            if (vmx::control::cr3_target[slot].read() == value) {
                vmx::guest::cr3.write(value & ~bit(63));
                return true;
            }
        }
        registers[x86::Gpr::rax] = value;
        return exit_with(Reason::control_register, 3);
    });
}

void Processor::init() {
    enter([&](x86::Registers&) { return exit_with(Reason::init); });
}

Machine::Ram::Ram() {
    require(mmap(pointer_to<void>(ram.start), ram.size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED,
            "cannot map the model's RAM");
}

Machine::Ram::~Ram() {
    munmap(pointer_to<void>(ram.start), ram.size);
}

// An NMI makes its target exit at once. It serves its requests when it next enters.
Machine::Machine(const Options& options)
    : bells_(options.cpus), format_(options),
      pool({reserved.start, options.pool_pages * page_size}),
      doorbells(bells_,
                [](CpuId target) {
                    ++the_machine->nmis_sent;
                    the_machine->doorbells[target].claim_nmi();
                    the_machine->doorbells[target].announce_exit();
                }),
      watches(pool, *pool.make<x86::Table>(), format_, doorbells, options.address_bits,
              mtrrs_from(options.mtrrs, options.address_bits)),
      memory(map, watches) {
    the_machine = this;
    require(watches.map_all_memory(), "the pool is too small");
    for (CpuId id = 0; id < options.cpus; ++id) {
        cpus_.push_back(std::make_unique<Processor>(*this, id));
    }
}

Leaf Machine::leaf(u64 address) const {
    x86::Level level = 4;
    u64 entry = entry_in(watches.root_address() | 7, address, level);
    while (!ends_walk(entry, level)) {
        entry = entry_in(entry, address, --level);
    }
    return decode(entry, address, level);
}

PageWatches::Watch Machine::add(PageWatcher& watcher, Access access) {
    const auto watch = watches.add_watcher(watcher, access);
    if (!watch) {
        throw std::logic_error("too many watchers");
    }
    return *watch;
}

} // namespace model
} // namespace uw
