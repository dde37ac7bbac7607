#include "introspect/probes/hook.hpp"

#include "hv/hypervisor.hpp"
#include "introspect/probes/hooks.hpp"

namespace uw::probes {
namespace {

using orders::Operation;

constexpr u64 alert_milliseconds = 100;
constexpr u64 alert_burst = 64;
constexpr u64 longest_patience_milliseconds = 1'000'000'000; // So that its ticks fit in 64 bits.

constexpr size_t max_fetched = 2304;
constexpr size_t max_spelled = 3072; // With the layout, and each value's kind and size.

} // namespace

class Hook::Hit final : public Occasion {
public:
    Hit(Hook& hook, Cpu& cpu, Tables& tables, const Details& details, Values& values)
        : hook_(hook), cpu_(cpu), tables_(tables), details_(details), values_(values) {}

    u64 read(orders::Register name) override { return cpu_.read_register(name); }

    std::optional<u64> perform(const Program::Instruction& instruction, u64 a, u64 b) override {
        const u64 n = instruction.n;
        const Table::Key key{hook_.group, static_cast<u32>(n), a, b};
        const bool is_writable = n >= Tables::first_learned && n < Tables::frames;
        switch (instruction.operation) {
        case Operation::get_detail:
            return n < details_.size() ? std::optional{details_[n]} : std::nullopt;
        case Operation::look_up:
            return tables_.of(n).find(key);
        case Operation::note:
            return is_writable ? tables_.learned.increase(key) : std::nullopt;
        case Operation::forget:
            return is_writable ? tables_.learned.put(key, 0) : std::nullopt;
        case Operation::consult:
            return hook_.owner.advisers.advise(cpu_, static_cast<orders::Query>(n), a, b, values_);
        case Operation::match:
            ++hook_.matches;
            break;
        case Operation::ask:
            decision.asks = true;
            break;
        case Operation::refuse:
            decision.refusal = a;
            break;
        default:
            hook_.send(cpu_, values_, instruction.operation == Operation::alert);
        }
        return std::nullopt;
    }

    Decision decision;

private:
    Hook& hook_;
    Cpu& cpu_;
    Tables& tables_;
    const Details& details_;
    Values& values_;
};

Hook::Hook(Hooks& hooks, u64 number, const orders::AddHook& wanted, Paging kernel_paging,
           const Clock& clock)
    : owner(hooks), id(number), group(wanted.group), source(wanted.source), address(wanted.address),
      kernel(kernel_paging), linear(wanted.linear), is_lasting(wanted.lasting),
      patience(clock.milliseconds(std::min(wanted.patience, longest_patience_milliseconds))),
      unless_answered(wanted.refuses_unanswered ? Refusal{wanted.refusal} : std::nullopt),
      alert_limit_(clock.milliseconds(alert_milliseconds), alert_burst) {
    label_.append(wanted.label);
    detail_.append(wanted.detail);
    layout_.append(wanted.layout);
    program_.load(wanted.program);
}

bool Hook::holds(Cpu& cpu) {
    return source == orders::Source::returning && owner.prepare_return(*this, cpu);
}

bool Hook::diverts(Cpu& cpu) {
    static constexpr Details none{};
    return source == orders::Source::returning ? owner.intercept_return(*this, cpu)
                                               : owner.intercept(*this, cpu, none);
}

Hook::Decision Hook::run(Cpu& cpu, Tables& tables, Paging paging, const Details& details) {
    std::array<u8, max_fetched> storage; // NOLINT: too hot to clear.
    Values values(storage);
    VirtualReader memory(cpu.hypervisor().memory, paging, linear);
    Hit hit(*this, cpu, tables, details, values);
    ++hits;
    probes::run(program_, memory, &hit, 0, values);
    return hit.decision;
}

[[gnu::noinline]] void Hook::send(Cpu& cpu, const Values& values, bool as_alert) {
    if (as_alert && !alert_limit_.admit(now())) {
        return;
    }
    std::array<u8, max_spelled> storage; // NOLINT: filled below.
    eventlog::FieldBuffer spelled(storage);
    eventlog::put_text(spelled, text_of(layout_), layout_.size());
    values.write(spelled);
    Reporter& reporter = cpu.hypervisor().reporter;
    if (as_alert) {
        reporter.emit(cpu.id(), eventlog::Alert{.kind = text_of(label_),
                                                .detail = text_of(detail_),
                                                .values = spelled.contents()});
    } else {
        reporter.emit(cpu.id(),
                      eventlog::ProbeHit{.probe = text_of(label_), .values = spelled.contents()});
    }
}

} // namespace uw::probes
