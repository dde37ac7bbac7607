#include "tests/fuzz/controller.hpp"
#include "tests/unit/controllers/ahci_rig.hpp"

void uw::model::fuzz(FuzzedDataProvider& input) {
    fuzz_controller<AhciRig>(Bus::ahci, input);
}
