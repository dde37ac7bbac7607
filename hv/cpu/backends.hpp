// The vendors' back ends, of which `backend` picks one.
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw::vmx {
Backend& backend();
}

namespace uw::svm {
Backend& backend();
}
