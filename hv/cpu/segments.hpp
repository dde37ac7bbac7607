// The segments that the calling CPU has loaded, which a launch hands to the guest.
#pragma once

#include "hv/x86/registers.hpp"

namespace uw {

struct SegmentState {
    u16 selector;
    u32 attributes; // As in x86::segment. They are 0 for a null selector.
    u32 limit;
    u64 base;
};

struct LoadedSegments {
    x86::TablePointer gdt;
    x86::TablePointer idt;
    std::array<SegmentState, 8> segments; // ES, CS, SS, DS, FS, GS, LDTR and TR.
};

LoadedSegments loaded_segments();

} // namespace uw
