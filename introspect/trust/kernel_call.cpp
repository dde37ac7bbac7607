#include "introspect/trust/kernel_call.hpp"

#include "hv/base/bytes.hpp"

namespace uw::trust {
namespace {

using orders::Register, x86::Gpr;

constexpr std::array argument_registers{Gpr::rdi, Gpr::rsi, Gpr::rdx, Gpr::rcx};

// It is not canonical, so no caller's return address looks like it.
constexpr u64 mark_of_frame = 0x7577'2074'7275'7374;

struct Frame {
    u64 return_address;
    u64 mark;
    KernelCall::Notes notes;
};

} // namespace

KernelCall::KernelCall(CpuId id, Vcpu& vcpu, GuestMemory& guest, const Kernel& kernel, Site site)
    : cpu(id), memory(guest), paging(vcpu.paging()), vcpu_(vcpu), kernel_(kernel),
      reader_(memory, paging), stack_(vcpu.read_register(Register::rsp)) {
    if (site == Site::wake && load<u64>(stack_) == mark_of_frame &&
        read(stack_ + sizeof mark_of_frame, bytes_in(notes)) && notes.site < kernel.sites.size()) {
        is_resumed_ = true;
        stack_ += sizeof(Frame) - sizeof(Frame::return_address);
        return;
    }
    notes = {static_cast<u64>(site)};
    std::ranges::transform(argument_registers, notes.arguments.begin(),
                           [&](Gpr name) { return vcpu_.registers()[name]; });
}

Next KernelCall::call(Helper helper, Arguments arguments, Errand errand) {
    notes.errand = errand;
    return Next::call(kernel_[helper], arguments);
}

bool KernelCall::write(u64 address, std::span<const u8> bytes) {
    return for_each_page(Virtual{address}, bytes.size(),
                         [&](Virtual part, size_t done, size_t size) {
                             const Translation found = memory.translate(paging, part);
                             return found && found.writable && !found.user &&
                                    memory.write(cpu, found.address, bytes.subspan(done, size));
                         });
}

void KernelCall::jump(u64 address, u64 stack, const Arguments& arguments) {
    if (!vcpu_.write_register(Register::rip, address) ||
        !vcpu_.write_register(Register::rsp, stack)) {
        vcpu_.raise(x86::Vector::general_protection);
    }
    for (size_t index = 0; const Gpr name : argument_registers) {
        vcpu_.registers()[name] = arguments[index++];
    }
}

// If its frame cannot be written, as when a checkpoint's store is full, the task tries again.
bool KernelCall::go_on(const Next& next) {
    switch (next.kind) {
    case Next::Kind::pass:
        if (is_resumed_) {
            jump(kernel_[site()], stack_, notes.arguments);
        }
        return is_resumed_;
    case Next::Kind::give:
        vcpu_.registers()[Gpr::rax] = next.arguments[0];
        jump(load<u64>(stack_), stack_ + sizeof(u64), {});
        return true;
    case Next::Kind::call:
        if (store(stack_ - sizeof(Frame), Frame{kernel_[Site::wake], mark_of_frame, notes})) {
            jump(next.function, stack_ - sizeof(Frame), next.arguments);
        }
    }
    return true;
}

} // namespace uw::trust
