// AMD-V as the back end.
#include "hv/cpu/backends.hpp"
#include "hv/hypervisor.hpp"
#include "hv/svm/capabilities.hpp"
#include "hv/svm/npt_format.hpp"
#include "hv/svm/svm_vcpu.hpp"

namespace uw::svm {
namespace {

class SvmBackend final : public Backend {
public:
    Refusal check_cpu() const override { return check_capabilities(); }

    Refusal check_machine(const UwBootInfo& boot) const override {
        return Alarm::check(boot.timers.hpet_address);
    }

    const SecondLevelFormat& second_level() const override {
        return x86::has(x86::feature::huge_pages) ? with_huge_pages_ : without_huge_pages_;
    }

    Features withheld_features() const override { return {}; }

    u64 vcpu_size() const override { return sizeof(SvmVcpu); }

    // Two traps, each of which may split two large pages.
    u64 shared_size(u32 cpus) const override {
        return sizeof(Shared) + cpus * (sizeof(Alarm::Sleeper) + sizeof(Inbox)) + 6 * page_size;
    }

    bool attach(Hypervisor& hypervisor) override {
        PagePool& pool = hypervisor.pool;
        const auto sleepers = pool.make_array<Alarm::Sleeper>(hypervisor.cpus.size());
        const auto inboxes = pool.make_array<Inbox>(hypervisor.cpus.size());
        const u64 hpet = hypervisor.timers.give_up_hpet();
        shared_ = pool.make<Shared>(hypervisor, hpet, hypervisor.clock, sleepers, inboxes, ports);
        return hpet != 0 && !sleepers.empty() && !inboxes.empty() && shared_ != nullptr &&
               hypervisor.mmio.trap(shared_->alarm, page_at({hypervisor.boot.timers.hpet_address}),
                                    Access::all) &&
               hypervisor.mmio.trap(shared_->ipis, page_at({apic::message_address}), Access::write);
    }

    Vcpu* make_vcpu(CpuId id, PagePool& pool, GuestMemory& memory, const CpuidPolicy& cpuid,
                    u64 second_level_root) override {
        return pool.make<SvmVcpu>(id, *shared_, memory, cpuid, second_level_root);
    }

    void trap_port(u16 port) override { ports.set(port); }

    bool emulate_startup(CpuId target) override {
        shared_->ipis.send_startup(target, 0);
        return true;
    }

private:
    static constinit inline PortBitmap ports;
    Shared* shared_ = nullptr;
    NptFormat with_huge_pages_{true};
    NptFormat without_huge_pages_{false};
};

constinit SvmBackend the_backend;

} // namespace

Backend& backend() {
    return the_backend;
}

} // namespace uw::svm
