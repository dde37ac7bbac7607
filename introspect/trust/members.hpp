// Which address spaces are trusted, and as which program. One becomes so at an exec, once all pages
// of its file have been found in the manifest, or by a fork. From then on it runs behind a fence,
// which admits only the code that the manifest has for that program.
#pragma once

#include "hv/cpu/cpu.hpp"
#include "hv/report/reporter.hpp"
#include "introspect/probes/keepsakes.hpp"
#include "introspect/processes/service.hpp"
#include "introspect/trust/code_frames.hpp"
#include "introspect/trust/membership.hpp"

namespace uw::trust {

class Members final : public Membership, CodeFrames::Observer {
public:
    struct CpuState {
        Fence* fence = nullptr;
        u64 admitted_for = 0;
    };

    Members(Hypervisor& hypervisor, processes::ProcessService& processes, const Manifest& manifest,
            std::span<CpuState> cpus);

    CodeFrames frames;
    Range kernel_text;

    // The running space has just been given a program, with this auxiliary vector.
    void start(Cpu& cpu, Virtual vector, u64 pid, bool is_traced);
    void fork(Cpu& cpu, Physical root, u64 pid);

    // Puts the CPU behind its fence, or lets it out, as the running space needs.
    void follow(Cpu& cpu);
    Range admit(Cpu& cpu, Physical address);

    std::optional<Member> trusted_on(CpuId cpu) override;
    u64 space_on(CpuId cpu) override { return processes_.space_on(cpu).id; }
    bool shields(Physical root);

    void forget_the_dead();

    // No CPU runs the guest during these.
    void end_all(std::string_view cause);
    [[nodiscard]] bool remember(size_t moment);
    void recall(size_t moment);
    void forget(size_t moment);

private:
    static constexpr size_t capacity = 1024;

    void guest_writes_code(CpuId cpu) override;

    Member* running_on(CpuId cpu);
    void place(Cpu& cpu, const Member* member);
    void add(CpuId cpu, const Member& member);
    void check_more(Cpu& cpu, Member& member);
    void reject(CpuId cpu, Member& member);
    void report_start(CpuId cpu, const Member& member);
    void end(CpuId cpu, Member& member, std::string_view cause);
    bool is_alive(const Member& member);

    Spinlock lock_;
    Hypervisor& hypervisor_;
    processes::ProcessService& processes_;
    const Manifest& manifest_;
    std::span<CpuState> cpus_;
    StaticVector<Member, capacity> all_;
    std::array<probes::Keepsakes<Member>, Service::most_moments> moments_{};
};

} // namespace uw::trust
