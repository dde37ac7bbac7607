#include "tests/fuzz/controller.hpp"
#include "tests/unit/controllers/nvme_rig.hpp"

void uw::model::fuzz(FuzzedDataProvider& input) {
    fuzz_controller<NvmeRig>(Bus::nvme, input);
}
