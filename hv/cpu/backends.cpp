#include "hv/cpu/backends.hpp"

namespace uw {

// A CPU that has neither is refused in the terms of its own vendor.
Backend& backend() {
    static constinit Backend* chosen = nullptr;
    if (chosen == nullptr) {
        chosen = x86::has(x86::feature::svm) || x86::is_amd() ? &svm::backend() : &vmx::backend();
    }
    return *chosen;
}

} // namespace uw
