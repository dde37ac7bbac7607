// A call of one of the guest kernel's functions, which the hypervisor carries out in its place. For
// what only the kernel can do, such as sleeping, it has the task call a helper. All that it must
// know afterwards lies on the task's own stack, so the task may change CPUs or be rolled back.
#pragma once

#include "hv/base/bytes.hpp"
#include "hv/cpu/vcpu.hpp"
#include "hv/memory/virtual_reader.hpp"

namespace uw::trust {

using Site = orders::SocketSite;
using Helper = orders::SocketHelper;
using Fact = orders::SocketFact;

// What the host has found out about the kernel.
struct Kernel {
    std::array<u64, count_of(Site{})> sites{}; // 0 for one that it lacks.
    std::array<u64, count_of(Site{})> places{};
    std::array<u64, count_of(Helper{})> helpers{};
    std::array<u64, count_of(Fact{})> facts{};

    u64 operator[](Site site) const { return sites[static_cast<size_t>(site)]; }
    u64 operator[](Helper helper) const { return helpers[static_cast<size_t>(helper)]; }
    u64 operator[](Fact fact) const { return facts[static_cast<size_t>(fact)]; }
};

using Arguments = std::array<u64, 4>;

// What the task does next.
struct Next {
    enum class Kind : u8 { pass, give, call };

    static Next pass() { return {Kind::pass}; } // The kernel's own function runs.
    static Next give(std::int64_t result) { return {Kind::give, 0, {static_cast<u64>(result)}}; }
    static Next call(u64 function, Arguments arguments) {
        return {Kind::call, function, arguments};
    }

    Kind kind;
    u64 function = 0;
    Arguments arguments{};
};

class KernelCall {
public:
    enum class Errand : u64 { none, other, sleep, fault_in };

    // It comes back from the guest, so any value is possible.
    struct Notes {
        u64 site = 0;
        Arguments arguments{};
        Errand errand = Errand::none;
        u64 asked = 0;    // Of the helper.
        u64 done = 0;     // Bytes.
        u64 patience = 0; // Jiffies, once it `has_waited`.
        u64 has_waited = 0;
    };

    // For a CPU at that site. Helpers return to the one for waking, which nothing else calls often.
    KernelCall(CpuId id, Vcpu& vcpu, GuestMemory& guest, const Kernel& kernel, Site site);

    // False if the CPU is to go on with the instruction that it is at.
    bool go_on(const Next& next);

    Site site() const { return static_cast<Site>(notes.site); }
    u64 argument(size_t index) const { return notes.arguments[index]; }
    u64 helpers_result() const { return vcpu_.registers()[x86::Gpr::rax]; }
    u64 task() { return load<u64>(vcpu_.read_register(orders::Register::gs_base), Fact::current); }

    u64 fact(Fact name) const { return kernel_[name]; }
    Next call(Helper helper, Arguments arguments, Errand errand = Errand::other);

    // These reach the kernel's memory. What is absent reads as 0.
    template <class T>
    T load(u64 address) {
        return reader_.load<T>(address).value;
    }
    template <class T>
    T load(u64 structure, Fact member) {
        return load<T>(structure + fact(member));
    }
    bool read(u64 address, std::span<u8> out) { return reader_.read(address, out); }
    template <class T>
    bool store(u64 address, const T& value) {
        return write(address, bytes_in(value));
    }

    const CpuId cpu;
    GuestMemory& memory;
    const Paging paging;
    Notes notes;

private:
    bool write(u64 address, std::span<const u8> bytes);
    void jump(u64 address, u64 stack, const Arguments& arguments);

    Vcpu& vcpu_;
    const Kernel& kernel_;
    VirtualReader reader_;
    u64 stack_; // As it was at the function's entry.
    bool is_resumed_ = false;
};

} // namespace uw::trust
