#include "introspect/trust/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::trust {
namespace {

// X86_PLATFORM_IPI_VECTOR, which the guest has no use for. Its handler is a place where any kernel
// can wake a task, and where neither a task nor a socket that is on our lists can be freed.
constexpr u8 waking_vector = 0xf7;

template <size_t Count>
bool unpack(std::span<const u8> bytes, std::array<u64, Count>& numbers) {
    std::memcpy(numbers.data(), bytes.data(), std::min(bytes.size(), sizeof numbers));
    return bytes.size() == sizeof numbers;
}

} // namespace

// The fences come out of the pool that the settings give.
u64 TrustService::pages_needed(u64) const {
    return pages_for(sizeof(Manifest)) + pages_for(sizeof(Members)) +
           pages_for(sizeof(SocketCalls));
}

bool TrustService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    PagePool& pool = hypervisor.pool;
    const auto cpus = pool.make_array<Members::CpuState>(hypervisor.cpus.size());
    for (CpuId id = 0; Members::CpuState & cpu : cpus) {
        cpu.fence = pool.make<Fence>(hypervisor.watches, hypervisor.cpus[id++]->vcpu());
    }
    manifest_ = pool.make<Manifest>();
    if (cpus.empty() || cpus.back().fence == nullptr || manifest_ == nullptr) {
        return false;
    }
    members_ = pool.make<Members>(hypervisor, processes_, *manifest_, cpus);
    if (members_ == nullptr) {
        return false;
    }
    calls_ = pool.make<SocketCalls>(hypervisor.network, hypervisor.reporter, pool, hypervisor.clock,
                                    *manifest_, *members_);
    return calls_ != nullptr && members_->frames.start();
}

Outcome TrustService::carry_out(const orders::TrustManifest& wanted, Order& order) {
    const orders::TrustManifest::Answer answer{.has_card = hypervisor_->network.exists(),
                                               .has_fences = backend().has_fences(),
                                               .is_loaded =
                                                   is_whole_ && wanted.identity == identity_};
    if (!answer.is_loaded) {
        hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
            is_whole_ = false;
            identity_ = wanted.identity;
            members_->end_all("the manifest has been replaced");
            calls_->sockets.disown_all();
            manifest_->clear();
        });
    }
    return order.answer(answer);
}

Outcome TrustService::carry_out(const orders::ArmTrust& wanted, Order&) {
    if (!hypervisor_->network.exists() || !backend().has_fences()) {
        return Outcome::unsupported;
    }
    Outcome outcome = Outcome::done;
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
        outcome = is_armed_ ? outcome : plant(wanted);
        is_whole_ = is_armed_ = outcome == Outcome::done;
    });
    return outcome;
}

Outcome TrustService::plant(const orders::ArmTrust& wanted) {
    if (!unpack(wanted.sites, kernel_.sites) || !unpack(wanted.places, kernel_.places) ||
        !unpack(wanted.helpers, kernel_.helpers) || !unpack(wanted.facts, kernel_.facts)) {
        return Outcome::bad_value;
    }
    for (size_t index = 0; const u64 site : kernel_.sites) {
        const Physical place{kernel_.places[index++]};
        const Outcome outcome =
            site != 0 ? probes_.breakpoints().add(*this, {site}, place) : Outcome::done;
        if (outcome != Outcome::done) {
            probes_.breakpoints().remove(*this);
            return outcome;
        }
    }
    members_->kernel_text = {wanted.text, wanted.text_size};
    probes_.advisers.add(*this);
    const Locked locked(hypervisor_->disks.lock);
    hypervisor_->disks.join(disk::Stage::trust, members_->frames);
    return Outcome::done;
}

void TrustService::keep_house() {
    if (!hypervisor_->pause.holds(boot_cpu)) {
        members_->forget_the_dead();
    }
}

bool TrustService::remember(size_t moment) {
    const Locked locked(calls_->lock);
    return members_->remember(moment) && calls_->sockets.remember(moment);
}

void TrustService::recall(size_t moment) {
    members_->recall(moment);
    if (const Locked locked(calls_->lock); is_armed_) {
        calls_->sockets.recall(moment);
    }
}

void TrustService::forget(size_t moment) {
    members_->forget(moment);
    calls_->sockets.forget(moment);
}

void TrustService::look(Cpu& cpu) {
    if (is_armed_ && calls_->look(hypervisor_->pause.holds(cpu.id()))) {
        cpu.apic().interrupt_self(waking_vector);
    }
}

bool TrustService::diverts(Cpu& cpu) {
    const u64* found = std::ranges::find(kernel_.sites, cpu.vcpu().instruction_pointer().value);
    if (found == kernel_.sites.end() || cpu.vcpu().privilege() != 0) {
        return false;
    }
    KernelCall call(cpu.id(), cpu.vcpu(), hypervisor_->memory, kernel_,
                    static_cast<Site>(found - kernel_.sites.begin()));
    return call.go_on(calls_->serve(call));
}

std::optional<u64> TrustService::advise(Cpu& cpu, orders::Query query, u64 a, u64 b,
                                        probes::Values&) {
    const auto root = [&] {
        return hypervisor_->memory.translate(cpu.vcpu().paging(), {a}).address;
    };
    switch (query) {
    case orders::Query::trust_exec:
        if (is_whole_) {
            members_->start(cpu, {a}, b & low_bits(32), b > low_bits(32));
        }
        return 0;
    case orders::Query::trust_fork:
        members_->fork(cpu, root(), b);
        return 0;
    case orders::Query::is_shielded:
        return members_->shields(root());
    default:
        return std::nullopt;
    }
}

} // namespace uw::trust
