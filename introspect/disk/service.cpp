#include "introspect/disk/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::disk {
namespace {

using eventlog::DiskIo;
using By = DiskIo::By;

// Long enough for a reader among busy processes to come to what was read ahead for it.
constexpr u64 patience_milliseconds = 2000;

static_assert(static_cast<u8>(Op::other) == static_cast<u8>(DiskIo::Op::other));

} // namespace

bool DiskService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    state_ = hypervisor.pool.make<State>(hypervisor.memory, processes_.tracker(), hypervisor.clock);
    const auto watch =
        state_ != nullptr ? hypervisor.watches.add_watcher(*this, Access::all) : std::nullopt;
    watch_ = watch.value_or(watch_);
    return watch.has_value();
}

void DiskService::begin() {
    hypervisor_->disks.join(Stage::record, *this);
}

void DiskService::stop() {
    hypervisor_->disks.leave(Stage::record);
    flush(boot_cpu);
}

void DiskService::keep_house() {
    const Ticks patience = hypervisor_->clock.milliseconds(patience_milliseconds);
    if (!hypervisor_->pause.holds(boot_cpu)) {
        give_up_before(boot_cpu, now() - std::min(now(), patience));
    }
}

Verdict DiskService::submitted(Request& request) {
    state_->contexts[request.slot] = processes_.space_on(request.cpu).id;
    return Verdict::pass;
}

void DiskService::ended(CpuId cpu, const Request& request, bool succeeded) {
    const bool moves_data = request.op == Op::read || request.op == Op::write;
    const Read read{
        .page = request.memory.empty() ? Physical{} : Physical{request.memory[0].start}.page(),
        .issued = request.issued,
        .event =
            {
                .device = request.device,
                .op = static_cast<DiskIo::Op>(request.op),
                .sector = request.sector,
                .sectors = request.sectors,
                .space = state_->contexts[request.slot],
                .duration = hypervisor_->clock.to_nanoseconds(std::max(now(), request.issued) -
                                                              request.issued),
                .pio = moves_data && request.memory.empty() && !request.is_blank,
                .failed = !succeeded,
                .command = request.op == Op::other ? request.command : 0U,
            },
    };
    const Locked locked(lock_);
    if (request.memory.empty()) {
        log(cpu, read, 0, By::context);
    } else if (request.op == Op::read && succeeded) {
        follow(cpu, read);
    } else {
        log(cpu, read, state_->owners.recall(read.page), By::mapping);
    }
}

// A buffer that is filled again, untouched, is no page of a cache but a process's own.
void DiskService::follow(CpuId cpu, Read read) {
    auto& untouched = state_->untouched;
    u64 owner = state_->owners.recall(read.page);
    if (Read* earlier = std::ranges::find(untouched, read.page, &Read::page);
        earlier != untouched.end()) {
        owner = owner != 0 ? owner
                           : state_->owners.search(read.page,
                                                   hypervisor_->cpus[cpu]->vcpu().paging().mode);
        settle(cpu, *earlier, owner, By::mapping);
    }
    if (owner != 0) {
        log(cpu, read, owner, By::mapping);
        return;
    }
    if (untouched.full()) {
        settle(cpu, *std::ranges::min_element(untouched, {}, &Read::issued), 0, By::context);
    }
    if (hypervisor_->watches.watch(watch_, page_at(read.page))) {
        untouched.push_back(read);
    } else {
        log(cpu, read, 0, By::context);
    }
}

// A write may be the page's next use, and so tells nothing.
uw::Verdict DiskService::before_access(CpuId cpu, Physical address, Access access, Origin origin) {
    if (origin == Origin::hypervisor) {
        return uw::Verdict::allow;
    }
    const Locked locked(lock_);
    Read* read = std::ranges::find(state_->untouched, address.page(), &Read::page);
    if (read != state_->untouched.end()) {
        const bool is_use = !intersects(access, Access::write) ||
                            hypervisor_->cpus[cpu]->vcpu().privilege() == x86::user_privilege;
        settle(cpu, *read, is_use ? processes_.space_on(cpu).id : 0, By::access);
    }
    return uw::Verdict::handled;
}

void DiskService::give_up_before(CpuId cpu, Ticks time) {
    const Locked locked(lock_);
    auto& untouched = state_->untouched;
    for (size_t index = 0; index < untouched.size();) {
        if (untouched[index].issued < time) {
            settle(cpu, untouched[index], 0, By::context);
        } else {
            ++index;
        }
    }
}

void DiskService::settle(CpuId cpu, Read& read, u64 space, By by) {
    hypervisor_->watches.unwatch(watch_, page_at(read.page));
    log(cpu, read, space, by);
    state_->untouched.remove(read);
}

// With no space, the context stands.
void DiskService::log(CpuId cpu, Read read, u64 space, By by) {
    read.event.by = space != 0 ? by : By::context;
    read.event.space = space != 0 ? space : read.event.space;
    read.event.age = hypervisor_->clock.to_nanoseconds(std::max(now(), read.issued) - read.issued);
    hypervisor_->reporter.emit(cpu, read.event);
}

} // namespace uw::disk
