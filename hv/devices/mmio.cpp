#include "hv/devices/mmio.hpp"

#include "hv/emulate/memory_instruction.hpp"

namespace uw {

bool Mmio::prepare() {
    const auto on_writes = watches_.add_watcher(*this, Access::write);
    const auto on_all = watches_.add_watcher(*this, Access::all);
    on_writes_ = on_writes.value_or(on_writes_);
    on_all_ = on_all.value_or(on_all_);
    return on_writes && on_all;
}

bool Mmio::trap(MmioDevice& device, Range pages, Access access) {
    const Locked locked(lock_);
    const Trap trap{&device, pages, access == Access::write ? on_writes_ : on_all_};
    const auto is_in_the_way = [&](const Trap& each) { return each.pages.overlaps(pages); };
    return !traps_.full() && std::ranges::none_of(traps_, is_in_the_way) &&
           watches_.watch(trap.watch, pages) && traps_.push_back(trap);
}

void Mmio::untrap(MmioDevice& device, Range pages) {
    const Locked locked(lock_);
    Trap* found = std::ranges::find_if(traps_, [&](const Trap& each) {
        return each.device == &device && each.pages.start == pages.start;
    });
    if (found != traps_.end()) {
        watches_.unwatch(found->watch, found->pages);
        traps_.remove(*found);
    }
}

MmioDevice* Mmio::device_at(Physical address) {
    const Locked locked(lock_);
    const Trap* found = std::ranges::find_if(
        traps_, [&](const Trap& each) { return each.pages.contains(address.value); });
    return found != traps_.end() ? found->device : nullptr;
}

Verdict Mmio::before_access(CpuId cpu, Physical address, Access access, Origin origin) {
    if (origin == Origin::hypervisor) {
        return Verdict::allow;
    }
    MmioDevice* device = device_at(address);
    if (device == nullptr) {
        return Verdict::handled; // The trap has just been lifted.
    }
    Vcpu& vcpu = vcpu_of_(cpu);
    Decoded decoded;
    const bool is_decoded = origin == Origin::guest && !intersects(access, Access::execute) &&
                            decode_next(memory_, vcpu, decoded);
    const auto move = is_decoded ? MemoryInstruction::from(decoded) : std::nullopt;
    if (!move || address.offset() + move->size() > page_size) {
        reporter_.alert(cpu, AlertKind::unsupported,
                        "an access to a device's registers that is no plain move", address.value);
        return Verdict::refuse;
    }
    const Range place{address.value, move->size()};
    const u64 value = move->reads() ? device->read(cpu, place) : 0;
    if (move->writes()) {
        device->write(cpu, place, move->value_written(vcpu));
    }
    move->finish(vcpu, value);
    return Verdict::handled;
}

} // namespace uw
