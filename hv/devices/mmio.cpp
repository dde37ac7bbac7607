#include "hv/devices/mmio.hpp"

#include "hv/base/bytes.hpp"

namespace uw {
namespace {

[[gnu::noinline]] void report_unsupported(Reporter& reporter, CpuId cpu, Physical address) {
    reporter.alert(cpu, AlertKind::unsupported,
                   "an access to a device's registers that is no plain move", address.value);
}

} // namespace

bool Mmio::prepare() {
    const auto on_writes = watches_.add_watcher(*this, Access::write);
    const auto on_all = watches_.add_watcher(*this, Access::all);
    on_writes_ = on_writes.value_or(on_writes_);
    on_all_ = on_all.value_or(on_all_);
    return on_writes && on_all;
}

bool Mmio::trap(MmioDevice& device, Range pages, Access access) {
    return add({&device, nullptr, pages, access == Access::write ? on_writes_ : on_all_});
}

void Mmio::untrap(MmioDevice& device, Range pages) {
    remove({&device, nullptr, pages});
}

[[gnu::flatten]] bool Mmio::watch(RamWatcher& watcher, Physical page) {
    return add({nullptr, &watcher, page_at(page), on_all_});
}

[[gnu::flatten]] void Mmio::unwatch(RamWatcher& watcher, Physical page) {
    remove({nullptr, &watcher, page_at(page)});
}

bool Mmio::add(const Trap& trap) {
    const Locked locked(lock_);
    const auto is_in_the_way = [&](const Trap& each) { return each.pages.overlaps(trap.pages); };
    return !traps_.full() && std::ranges::none_of(traps_, is_in_the_way) &&
           watches_.watch(trap.watch, trap.pages) && traps_.push_back(trap);
}

// The newest come first, since those that are busy come and go.
Mmio::Trap* Mmio::find(u64 address) {
    for (Trap* each = traps_.end(); each != traps_.begin();) {
        if ((--each)->pages.contains(address)) {
            return each;
        }
    }
    return nullptr;
}

void Mmio::remove(const Trap& trap) {
    const Locked locked(lock_);
    Trap* found = find(trap.pages.start);
    if (found != nullptr && found->pages.start == trap.pages.start &&
        found->device == trap.device && found->watcher == trap.watcher) {
        watches_.unwatch(found->watch, found->pages);
        traps_.remove(*found);
    }
}

Mmio::Trap Mmio::trap_at(Physical address) {
    const Locked locked(lock_);
    const Trap* found = find(address.value);
    return found != nullptr ? *found : Trap{};
}

bool Mmio::has_device_at(Physical address) {
    return trap_at(address).device != nullptr;
}

[[gnu::flatten]] Verdict Mmio::before_access(CpuId cpu, Physical address, Access access,
                                             Origin origin) {
    if (origin == Origin::hypervisor) {
        return Verdict::allow;
    }
    Trap trap = trap_at(address);
    if (trap.watcher != nullptr) {
        trap.watcher->before_access(cpu, address.page());
        trap = trap_at(address);
    }
    if (trap.pages.size == 0) {
        return Verdict::handled; // The trap has just been lifted.
    }
    MmioDevice* device = trap.device;
    Vcpu& vcpu = vcpu_of_(cpu);
    const auto move = origin == Origin::guest && !intersects(access, Access::execute)
                          ? instructions_.next(memory_, vcpu)
                          : std::nullopt;
    const bool is_plain = move && address.offset() + move->size() <= page_size;
    if (device == nullptr) {
        // A plain read of RAM is emulated, which saves the step and its exit. But a fault at the
        // start of a page may be for the second part of a word.
        u64 value = 0;
        if (!is_plain || move->writes() || address.offset() == 0 ||
            address.value % move->size() != 0 ||
            !memory_.read(address, bytes_in(value).first(move->size()))) {
            return Verdict::allow;
        }
        move->finish(vcpu, value);
        return Verdict::handled;
    }
    if (!is_plain) {
        report_unsupported(reporter_, cpu, address);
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
