#include "hv/cpu/segments.hpp"

#include "hv/base/address.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/msr.hpp"

namespace uw {
namespace {

SegmentState describe(u16 selector, bool is_system, const x86::TablePointer& gdt) {
    const u16 offset = selector & x86::segment::selector_index;
    if (offset == 0) {
        return {selector, 0, x86::segment::real_mode_limit, 0};
    }
    const u64* words = pointer_to<u64>(gdt.base + offset);
    const u32 attributes = x86::descriptor::attributes.get(words[0]) & x86::segment::all;
    u32 limit = 0;
    asm("lsl %1, %0" : "+r"(limit) : "r"(u32{selector}) : "cc");
    return {selector, is_system ? attributes : attributes | x86::segment::accessed, limit,
            x86::descriptor::base_of(words[0], is_system ? words[1] : 0)};
}

} // namespace

LoadedSegments loaded_segments() {
    enum { es, cs, ss, ds, fs, gs, ldtr, tr, count };
    LoadedSegments loaded{};
    std::array<u16, count> selectors{};
    asm("sgdt %0; sidt %1" : "=m"(loaded.gdt), "=m"(loaded.idt));
    asm("mov %%es, %0; mov %%cs, %1; mov %%ss, %2; mov %%ds, %3;"
        "mov %%fs, %4; mov %%gs, %5; sldt %6; str %7"
        : "=m"(selectors[es]), "=m"(selectors[cs]), "=m"(selectors[ss]), "=m"(selectors[ds]),
          "=m"(selectors[fs]), "=m"(selectors[gs]), "=m"(selectors[ldtr]), "=m"(selectors[tr]));
    for (size_t index = 0; index < count; ++index) {
        loaded.segments[index] = describe(selectors[index], index >= ldtr, loaded.gdt);
    }
    loaded.segments[fs].base = x86::read(x86::Msr::fs_base);
    loaded.segments[gs].base = x86::read(x86::Msr::gs_base);
    return loaded;
}

} // namespace uw
