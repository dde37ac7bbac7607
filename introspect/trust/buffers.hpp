// The frames behind a part of a process's buffers. They stay the process's for as long as this CPU
// stays out of the guest, since a kernel frees none before every CPU has answered its interrupt.
#pragma once

#include "introspect/trust/kernel_call.hpp"

namespace uw::trust {

class Buffers {
public:
    explicit Buffers(KernelCall& call) : call_(call) {}

    // Those of a `struct msghdr`, after the bytes that the call has done. Either may give fewer
    // bytes than asked for. Otherwise the task must do something first, or the call fails.
    std::optional<Next> find(u64 message, u64 size, Access access);
    std::optional<Next> find(Range addresses, Access access);

    u64 size() const { return size_; }
    void gather(std::span<u8> out) const;
    [[nodiscard]] bool scatter(std::span<const u8> bytes);

private:
    KernelCall& call_;
    StaticVector<Range, 64> pieces_;
    u64 size_ = 0;
};

} // namespace uw::trust
