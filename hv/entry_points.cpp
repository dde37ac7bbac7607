// What the loader calls. This runs on the firmware's stack and page tables.
#include "hv/host/image.hpp"
#include "hv/hypervisor.hpp"

#include <mbedtls/sha256.h>

namespace uw {

extern "C" UW_CALL UwRefusal launch_entry(); // In entry_points.S; it calls the next function.

extern "C" [[gnu::used]] Refusal launch_from(const Caller* caller) {
    Cpu* cpu = Hypervisor::instance().next_unlaunched();
    return cpu == nullptr ? "more CPUs appeared than the firmware listed: update the firmware"
                          : cpu->launch(*caller);
}

namespace {

UW_CALL const char* service_name(UwU32 index) {
    return index < all_services().size() ? all_services()[index]->name() : nullptr;
}

UW_CALL UwRefusal check_cpu() {
    if (const Refusal refusal = backend().check_cpu()) {
        return refusal;
    }
    if (!x86::has(x86::feature::no_execute)) {
        return "no-execute pages are off: enable Execute Disable in the firmware's setup";
    }
    if (!x86::has(x86::feature::mtrr)) {
        return "this CPU has no MTRRs: use another machine";
    }
    return nullptr;
}

UW_CALL void sha256(const void* data, UwU64 size, UwU8* digest) {
    mbedtls_sha256(static_cast<const u8*>(data), size, digest, 0);
}

UW_CALL UwRefusal check_machine(const UwBootInfo* info) {
    const Refusal refusal = backend().check_machine(*info);
    return refusal != nullptr ? refusal : iommu::Iommu::check(*info);
}

UW_CALL UwU64 measure(const UwBootInfo* info) {
    return image::memory().size + Hypervisor::memory_needed(*info);
}

UW_CALL UwRefusal prepare(const UwBootInfo* info) {
    const Range rest{image::memory().end(), info->reserved.size - image::memory().size};
    return Hypervisor::create(*info, rest) != nullptr
               ? nullptr
               : "the hypervisor's memory ran out as it started: raise `pool`";
}

constexpr UwEntryPoints entry_points{service_name, check_cpu, sha256,      check_machine,
                                     measure,      prepare,   launch_entry};

} // namespace

extern "C" [[gnu::used]] UW_CALL const UwEntryPoints* open_image() {
    image::relocate();
    return &entry_points;
}

} // namespace uw
