// VT-x as the back end.
#include "hv/cpu/backends.hpp"
#include "hv/vmx/capabilities.hpp"
#include "hv/vmx/ept_format.hpp"
#include "hv/vmx/vmx_vcpu.hpp"

namespace uw::vmx {
namespace {

class VmxBackend final : public Backend {
public:
    Refusal check_cpu() const override { return check_capabilities(); }

    const SecondLevelFormat& second_level() const override {
        if (!format_) {
            format_.emplace(has_huge_ept_pages(), has_execute_only_pages());
        }
        return *format_;
    }

    Features withheld_features() const override {
        struct Gate {
            x86::Feature feature;
            u32 control;
        };
        constexpr std::array gates{
            Gate{x86::feature::rdtscp, secondary::rdtscp},
            Gate{x86::feature::rdpid, secondary::rdtscp},
            Gate{x86::feature::invpcid, secondary::invpcid},
            Gate{x86::feature::xsaves, secondary::xsaves},
            Gate{x86::feature::user_wait, secondary::user_wait},
        };
        Features withheld;
        for (const Gate& gate : gates) {
            if ((initial_controls().secondary & gate.control) == 0) {
                withheld.push_back(gate.feature);
            }
        }
        return withheld;
    }

    u64 vcpu_size() const override { return sizeof(VmxVcpu); }

    Vcpu* make_vcpu(CpuId, PagePool& pool, GuestMemory& memory, const CpuidPolicy& cpuid,
                    u64 second_level_root) override {
        return pool.make<VmxVcpu>(memory, cpuid, second_level_root, ports);
    }

    void trap_port(u16 port) override { ports.set(port); }
    bool has_fences() const override { return true; }

private:
    static constinit inline PortBitmap ports;
    mutable std::optional<EptFormat> format_;
};

constinit VmxBackend the_backend;

} // namespace

Backend& backend() {
    return the_backend;
}

} // namespace uw::vmx
