// No deeds of a guest lead a controller's DMA astray, or keep a rollback from mending all.
#pragma once

#include "tests/fuzz/fuzz.hpp"
#include "tests/unit/controllers/deeds.hpp"

namespace uw::model {

// The rig takes too long to make anew, so each input ends with a rollback.
template <class SomeRig>
void fuzz_controller(Bus bus, FuzzedDataProvider& input) {
    static Rig& rig = *[] {
        GTEST_FLAG_SET(throw_on_failure, true); // The models check each access to memory.
        auto* made = new SomeRig(20);
        made->start();
        made->checkpoint();
        return made;
    }();
    while (input.remaining_bytes() != 0) {
        make_mischief(rig, bus,
                      [&](u64 limit) { return input.ConsumeIntegralInRange<u64>(0, limit - 1); });
    }
    rig.roll_back();
    rig.verdict = disk::Verdict::pass;
    check(can_read(rig));
    rig.story.clear();
    rig.pieces.clear();
    rig.link.sent.clear();
}

} // namespace uw::model
