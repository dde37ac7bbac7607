// One CPU's life: run the guest, handle the exit, and again.
#pragma once

#include "hv/cpu/direct_registers.hpp"
#include "hv/cpu/doorbells.hpp"
#include "hv/cpu/vcpu.hpp"
#include "hv/devices/local_apic.hpp"
#include "hv/emulate/msrs.hpp"
#include "hv/host/host_cpu.hpp"
#include "hv/memory/code_patch.hpp"
#include "hv/memory/fence.hpp"

namespace uw {

class Hypervisor;

class Cpu {
public:
    // Each started CPU exits at least this often.
    static constexpr u64 tick_milliseconds = 100;

    Cpu(Hypervisor& hypervisor, CpuId id, Vcpu& vcpu);

    // The CPU that this code runs on. Not for use before its launch.
    static Cpu& current() { return *static_cast<Cpu*>(HostCpu::current_owner()); }

    // Finishes what the constructor cannot refuse. False if memory ran out.
    [[nodiscard]] bool prepare();

    // On the CPU itself. Returns only to refuse.
    Refusal launch(const Caller& caller);

    // For an NMI that arrived in the guest or in the hypervisor.
    void on_nmi();

    // Runs one instruction or delivers one event, and then tells the services.
    void step_once();
    bool is_stepping() const { return stepping_from_.has_value(); }

    // Steps, with the instruction taken from this page itself and not from its substitute.
    void step_past_substitute(Physical page);
    bool is_passing_substitute() const { return passing_substitute_; }

    // Has the services `look` at this CPU by that time.
    void look_by(Ticks time);

    // As for CodePatch. The CPU may drop the patch at any exit, and soon has the services `look`.
    void patch_code(Physical place, std::span<const u8> bytes);
    void unpatch_code() { patch_.remove(); }

    // From now on the guest runs only what the services `admit`, and no patch. Null ends that. A
    // CPU has one fence for good.
    void use_fence(Fence* fence);

    u64 read_register(orders::Register name);

    // All that the guest has on this CPU.
    struct State {
        Vcpu::State vcpu;
        DirectRegisters direct;
        LocalApic::State apic;
        GuestTime::State time;
        std::optional<Mtrrs> mtrrs;
        std::array<u64, count_of(orders::Register{})> registers{}; // As `read_register` gave them.

        bool is_saved = false; // One that cannot be started cannot be saved.

        bool is_started() const { return vcpu.activity != Vcpu::Activity::unstarted; }
    };

    // Whether it has come to rest in a pause. The next four are only for then.
    bool is_waiting() const { return is_waiting_; }
    void save(State& state);

    // After `save`, for one that was started only to be saved: an INIT leaves it much of its state.
    void stop_again(State& state);

    // Gives up any step or patch, and drops its interrupts. `restore` must follow.
    void silence(const State& state);
    void restore(const State& state);

    Hypervisor& hypervisor() const { return hypervisor_; }
    CpuId id() const { return id_; }
    Vcpu& vcpu() const { return vcpu_; }
    Range stack() const { return host_.stack(); }
    HostCpu& host() { return host_; }
    LocalApic& apic() { return apic_; }
    GuestTime& time() { return msrs_.time(); }

private:
    [[noreturn]] void run();
    void serve_requests();
    void wait_out_pause();
    void unstart();
    void follow_services();
    void follow_step(bool stepped);
    void keep_time();
    void set_deadline();
    void tick();
    bool meets_fence(exits::MemoryFault fault);

    void handle(exits::Attention);
    void handle(exits::Handled);
    void handle(exits::Hypercall);
    void handle(exits::MsrRead);
    void handle(exits::MsrWrite);
    void handle(exits::PortAccess access);
    void handle(const exits::PortString& string);
    void handle(exits::RootLoaded load);
    void handle(exits::MemoryFault fault);
    void handle(exits::Breakpoint);
    void handle(const exits::Fault& fault);
    void handle(const exits::ControlWrite& write);
    void handle(exits::Halted);
    void handle(exits::Woke);
    void handle(exits::Stepped);
    void handle(exits::Nmi);
    void handle(exits::Stopped);
    void handle(exits::Started);
    void handle(exits::TripleFault);
    void handle(exits::Unsupported unsupported);

    Hypervisor& hypervisor_;
    CpuId id_;
    Vcpu& vcpu_;
    Doorbell& doorbell_;
    Ticks tick_due_ = 0;
    Ticks link_due_ = never;
    Ticks orders_due_ = never;
    Ticks look_due_ = never;
    u64 joined_services_ = 0;
    Fence* fence_ = nullptr;
    Fence* last_fence_ = nullptr; // It keeps what it has admitted until the next invalidation.
    std::optional<Virtual> stepping_from_;
    bool passing_substitute_ = false;
    bool is_waiting_ = false;
    LocalApic apic_;
    Msrs msrs_;
    WatchedStep step_;
    CodePatch patch_;
    HostCpu host_;
    std::array<x86::Table, WatchedStep::view_pages> view_pages_;
    std::array<x86::Table, CodePatch::view_pages> patch_pages_;
};

} // namespace uw
