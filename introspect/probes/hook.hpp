// A program from the host, and what is to make it run. docs/orders.md has the rules.
#pragma once

#include "hv/base/rate_limit.hpp"
#include "introspect/probes/breakpoints.hpp"
#include "introspect/probes/interpreter.hpp"
#include "introspect/probes/table.hpp"

namespace uw {
class Clock;
} // namespace uw

namespace uw::probes {

class Hooks;

// What a program is told beside the registers.
using Details = std::array<u64, 6>;

// A value to return in a function's place. Any other event is just called off.
using Refusal = std::optional<u64>;

// The host fills the first. Programs fill the second, which a rollback takes back.
struct Tables {
    static constexpr u64 first_learned = 128;

    // Calls whose return is awaited: for each stack pointer and hook, the arguments and the caller.
    static constexpr u64 frames = 255;
    static constexpr u64 entries_a_frame = Details{}.size() + 1;

    Table& of(u64 number) { return number < first_learned ? given : learned; }

    Table given;
    Table learned;
};

struct Hook final : Listener {
    struct Decision {
        Refusal refusal;
        bool asks = false;
    };

    // The program and the paging must be valid.
    Hook(Hooks& hooks, u64 number, const orders::AddHook& wanted, Paging kernel_paging,
         const Clock& clock);

    bool holds(Cpu& cpu) override;
    bool diverts(Cpu& cpu) override;

    Decision run(Cpu& cpu, Tables& tables, Paging paging, const Details& details);

    Hooks& owner;
    const u64 id;
    const u32 group;
    const orders::Source source;
    const u64 address; // Or the vector, or the kind of change.
    const Paging kernel;
    const u64 linear; // Where the kernel maps all RAM, or 0.
    const bool is_lasting;
    const Ticks patience;
    const Refusal unless_answered;

    std::atomic<bool> has_host{true};
    std::atomic<bool> is_retired{false}; // It runs no more, but a question may still need its trap.

    std::atomic<u64> hits{0};
    std::atomic<u64> matches{0};
    std::atomic<u64> missed{0};
    std::atomic<u64> unanswered{0};

private:
    class Hit;

    template <size_t Capacity>
    using Text = StaticVector<char, Capacity>;

    void send(Cpu& cpu, const Values& values, bool as_alert);

    Text<orders::AddHook::max_label> label_;
    Text<orders::AddHook::max_detail> detail_;
    Text<orders::AddHook::max_layout> layout_;
    RateLimit alert_limit_;
    Program program_;
};

} // namespace uw::probes
