// Any underwatch.conf is either taken, or refused with a reason.
#include "tests/fuzz/fuzz.hpp"

#undef NULL // EDK II has its own.
extern "C" {
#include "uefi-loader/Settings.h"
}

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    const std::vector<char> text = input.ConsumeRemainingBytes<char>();
    const char* const services[] = {"processes", "names", nullptr};
    SETTINGS settings{};
    SETTINGS_ERROR error{};
    if (ParseSettings(text.data(), text.size(), services, &settings, &error) == 0) {
        check(error.Problem != nullptr);
    }
}

} // namespace uw::model
