#include "hv/svm/ipis.hpp"

#include "hv/hypervisor.hpp"

namespace uw::svm {

using namespace apic;

namespace {

constexpr u32 everyone = ~u32{0};

Register register_at(Range access) {
    return static_cast<Register>(access.start % page_size / register_spacing);
}

} // namespace

bool Ipis::is_meant(CpuId target, CpuId sender, u32 destination, u32 command) const {
    switch (static_cast<Shorthand>(shorthand.get(command))) {
    case Shorthand::none:
        return destination == everyone ||
               hypervisor_.cpus[target]->apic().answers_to(destination, (command & logical) != 0);
    case Shorthand::self:
        return target == sender;
    case Shorthand::others:
        return target != sender;
    default:
        return true;
    }
}

bool Ipis::emulate(CpuId sender, u32 destination, u32 command) {
    const u64 kind = delivery.get(command);
    if (kind != as_init && kind != as_startup && kind != as_nmi) {
        return false;
    }
    for (CpuId target = 0; target < inboxes_.size(); ++target) {
        if (!is_meant(target, sender, destination, command)) {
            continue;
        }
        if (kind == as_startup) {
            send_startup(target, vector.get(command));
        } else if (kind == as_nmi) {
            inboxes_[target].send_nmi();
            hypervisor_.doorbells.ring(target);
        } else if ((command & (by_level | asserts)) != by_level) {
            inboxes_[target].send_init();
            hypervisor_.doorbells.ring(target);
        }
    }
    return true;
}

void Ipis::send_startup(CpuId target, u8 page) {
    inboxes_[target].send_startup(page);
    hypervisor_.doorbells.ring(target);
}

u64 Ipis::read(CpuId cpu, Range access) {
    const LocalApic& local = hypervisor_.cpus[cpu]->apic();
    return local.is_memory_mapped() ? local.read(register_at(access)) : 0;
}

// The alarm and the doorbells find a CPU by its id, so that stays as it is.
void Ipis::write(CpuId cpu, Range access, u64 value) {
    LocalApic& local = hypervisor_.cpus[cpu]->apic();
    const Register name = register_at(access);
    if (!local.is_memory_mapped() || access.start % register_spacing != 0 ||
        name <= Register::version) {
        return;
    }
    if (name == Register::command) {
        value &= ~u64{busy}; // Read-only, but QEMU would keep it, and no doorbell could ring.
        const u32 named = short_id.get(local.read(Register::destination));
        if (emulate(cpu, named == low_bits(short_id.width) ? everyone : named, value)) {
            return;
        }
    }
    local.write(name, value);
}

} // namespace uw::svm
