// All hooks. hooks.cpp keeps them for the host, and hook_sources.cpp makes them run.
#pragma once

#include "introspect/probes/adviser.hpp"
#include "introspect/probes/questions.hpp"

namespace uw::probes {

class Hooks final : disk::Client {
public:
    Hooks(Hypervisor& hypervisor, Breakpoints& breakpoints, const Advisers& consulted)
        : advisers(consulted), hypervisor_(hypervisor), breakpoints_(breakpoints),
          questions_(hypervisor) {}

    const Advisers& advisers;

    // These are for the boot CPU.
    Outcome add(u64 id, const orders::AddHook& wanted);
    Outcome obey(Order& order);
    Outcome carry_out(const orders::RemoveProbe& wanted, Order& order);
    Outcome carry_out(const orders::LiftHooks& wanted, Order& order);
    Outcome carry_out(const orders::HookCounts& wanted, Order& order);
    Outcome carry_out(const orders::PutEntries& wanted, Order& order);
    Outcome carry_out(const orders::Entries& wanted, Order& order);
    void host_gone();
    void keep_house();
    bool is_empty() const { return all_.empty(); }

    [[nodiscard]] bool remember(size_t moment);
    void recall(size_t moment);
    void forget(size_t moment);

    // The rest is called on the CPU that it concerns. True keeps the guest from what it was doing.
    u32 fault_vectors() const;
    bool take_fault(Cpu& cpu, const exits::Fault& fault);
    bool take_change(Cpu& cpu, orders::Change change, const Details& details);
    bool prepare_return(Hook& hook, Cpu& cpu);
    bool intercept(Hook& hook, Cpu& cpu, const Details& details);
    bool intercept_return(Hook& hook, Cpu& cpu);

private:
    static constexpr size_t capacity = 192;

    struct Moment {
        u64 newest_hook = 0;
        Keepsakes<Table::Entry> learned;
    };

    Hook* find(u64 id) const;
    bool has_group(u64 group, u64 newest_hook = ~u64{0}) const;
    void remove_retired();
    void follow_sources();

    std::optional<bool> resume(Hook& hook, Cpu& cpu);
    bool decide(Hook& hook, Cpu& cpu, const Details& details);
    std::optional<u64> return_address(const Cpu& cpu) const;
    void note_call(Hook& hook, Cpu& cpu);
    std::optional<Details> take_call(const Hook& hook, const Cpu& cpu);
    bool refuse(const Hook& hook, Cpu& cpu, u64 value) const;

    disk::Verdict judge(disk::Request& request, u64 after_hook);
    disk::Verdict submitted(disk::Request& request) override { return judge(request, 0); }
    void ended(CpuId, const disk::Request& request, bool) override { questions_.drop(request); }
    void poll() override;

    Hypervisor& hypervisor_;
    Breakpoints& breakpoints_;
    bool is_disk_client_ = false;
    bool lacks_room_ = false; // For the trap of another caller.

    // Oldest first. It changes only while no CPU runs the guest.
    StaticVector<Hook*, capacity> all_;
    StaticVector<void*, capacity> spare_;

    Questions questions_;
    Tables tables_;
    std::array<Moment, Service::most_moments> moments_;
};

} // namespace uw::probes
