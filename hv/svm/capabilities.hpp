// What this processor's AMD-V offers (AMD APM volume 3, appendix E.4.9).
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw::svm {

namespace feature {
inline constexpr x86::Feature nested_paging{x86::leaf::svm, 0, x86::feature::edx, 0};
inline constexpr x86::Feature next_rip{x86::leaf::svm, 0, x86::feature::edx, 3};
inline constexpr x86::Feature flush_by_asid{x86::leaf::svm, 0, x86::feature::edx, 6};
} // namespace feature

Refusal check_capabilities();

} // namespace uw::svm
