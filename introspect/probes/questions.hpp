// Hits that wait for the host's word. The guest is held while one is unanswered.
//
// A question belongs to a task and not to a CPU, since a call may sleep and a checkpoint lets the
// guest run. The task stays at its trap, where its stack pointer tells it from all others, and
// whichever CPU next brings it there carries the answer out.
#pragma once

#include "hv/disk/request.hpp"
#include "hv/service.hpp"
#include "introspect/probes/hook.hpp"
#include "introspect/probes/keepsakes.hpp"

namespace uw::probes {

class Questions {
public:
    struct Result {
        bool is_diverted = false; // The instruction is not to run now.
        Refusal refusal = std::nullopt;
    };

    struct HeldRequest {
        disk::Request* request;
        u64 probe;
        bool is_refused;
    };

    explicit Questions(Hypervisor& hypervisor) : hypervisor_(hypervisor) {}

    // False if there is no room, or nobody to ask.
    bool ask(Hook& hook, Cpu& cpu, const Details& details, disk::Request* request = nullptr);

    // For a CPU at a hook's trap. Empty if this is a new hit.
    std::optional<Result> resume(const Hook& hook, Cpu& cpu) {
        return open_count_ == 0 ? std::nullopt : find_and_resume(hook, cpu);
    }

    bool is_waiting_at(const Cpu& cpu);

    // These two are called under the lock of Disks.
    std::optional<HeldRequest> take_answered_request();
    void drop(const disk::Request& request);

    // The rest is for the boot CPU.
    Outcome carry_out(const orders::Question& wanted, Order& order);
    Outcome carry_out(const orders::Decide& answer, Order& order);

    // Gives up on those that are overdue, or whose hook has no host.
    void expire();
    bool needs(const Hook& hook);

    [[nodiscard]] bool remember(size_t moment);
    void recall(size_t moment);
    void forget(size_t moment);

private:
    static constexpr size_t capacity = 32;
    static constexpr size_t settable = static_cast<size_t>(orders::Register::rflags) + 1;

    enum class State : u8 { free, asked, answered, calling };

    // Processes can share their stack's address, but no two tasks in the kernel do.
    struct Spot {
        u64 rip;
        u64 rsp;
        u64 user_root;

        bool operator==(const Spot&) const = default;
    };

    struct Question {
        State state = State::free;
        u64 number = 0;
        Hook* hook = nullptr;
        CpuId cpu = 0;
        Spot spot{};
        disk::Request* request = nullptr;
        Ticks due = 0;
        Details details{};
        std::array<u64, count_of(orders::Register{})> registers{};

        orders::Reply reply{};
        u64 value = 0; // Of a refusal, or from the last call.
        u64 calls = 0;
        std::array<u64, settable> wanted{};
        std::array<u8, orders::Decide::max_data> data{};
        size_t data_size = 0;
    };

    static Spot spot_of(const Cpu& cpu);
    static void set_registers(Cpu& cpu, std::span<const u64> values);

    std::optional<Result> find_and_resume(const Hook& hook, Cpu& cpu);
    void start_call(Question& question, Cpu& cpu);
    void finish_call(Question& question, Cpu& cpu);
    void put_to_host(Question& question, CpuId cpu);
    void close(Question& question);
    void follow_answers();

    Spinlock lock_; // After that of Disks.
    Hypervisor& hypervisor_;
    std::atomic<size_t> open_count_{0};
    bool is_holding_ = false;
    u64 last_number_ = 0;
    std::array<Question, capacity> all_{};
    std::array<Keepsakes<Question>, Service::most_moments> moments_;
};

} // namespace uw::probes
