#include "hv/svm/alarm.hpp"

#include "hv/x86/apic.hpp"
#include "hv/x86/hpet.hpp"

namespace uw::svm {
namespace {

constexpr BitField aim_count{0, 32};
constexpr BitField aim_cpu{32, 31};

constexpr u64 comparator = hpet::comparator_at(0);
constexpr u64 femtoseconds_a_nanosecond = 1'000'000;
constexpr unsigned fraction_bits = 24;

// Any sooner, and the guest would get nothing done in between.
constexpr u64 shortest_microseconds = 20;

// After this long an NMI is given up for lost. It is also the longest that the alarm is set for.
constexpr u64 patience_milliseconds = 200;

} // namespace

Refusal Alarm::check(u64 registers) {
    const auto at = [&](u64 offset) { return *pointer_to<volatile u32>(registers + offset); };
    if (registers == 0 || at(hpet::period) == 0 ||
        (at(comparator) & hpet::can_send_messages) == 0) {
        return "an AMD machine needs an HPET that sends messages (MSI): enable the HPET in the "
               "firmware's setup";
    }
    for (size_t index = 0; index <= hpet::last_comparator.get(at(hpet::capabilities)); ++index) {
        if ((at(hpet::comparator_at(index)) & hpet::raises_interrupts) != 0) {
            return "the firmware keeps time by the HPET, which Underwatch needs on AMD: choose "
                   "another timer in the firmware's setup";
        }
    }
    return nullptr;
}

// An alarm that is about to go off, or that is merely early, is left alone. Calling it off could
// leave it unknown whether an NMI is on its way.
void Alarm::update() {
    const Locked locked(lock_);
    const auto first = std::ranges::min_element(
        sleepers_, {}, [](const Sleeper& each) { return each.deadline.load(); });
    const Ticks deadline = first->deadline;
    if (deadline == never) {
        return;
    }
    if (const u64 aim = aim_; aim != 0) {
        const Ticks margin = clock_.microseconds(2 * shortest_microseconds);
        const bool is_too_late = std::max(deadline, now()) + margin < due_;
        const bool is_lost = now() > due_ + clock_.milliseconds(patience_milliseconds);
        if (!is_too_late && !is_lost) {
            return;
        }
        call_off(aim);
    }
    start(first - sleepers_.begin(), deadline);
}

void Alarm::call_off(u64 aim) {
    Sleeper& target = sleepers_[aim_cpu.get(aim)];
    const Ticks before = target.stray_until.exchange(never);
    const bool was_awaited = aim_.exchange(0) != 0;
    hpet(hpet::configuration) = 0;
    const bool may_come = was_awaited && hpet(hpet::counter) >= aim_count.get(aim);
    Ticks unclaimed = never;
    target.stray_until.compare_exchange_strong(
        unclaimed, may_come ? now() + clock_.milliseconds(patience_milliseconds) : before);
}

// The counter starts from zero each time. So it can neither wrap nor be past the comparator.
void Alarm::start(CpuId cpu, Ticks deadline) {
    hpet(hpet::configuration) = 0;
    if (nanoseconds_to_counts_ == 0) {
        nanoseconds_to_counts_ = (femtoseconds_a_nanosecond << fraction_bits) / hpet(hpet::period);
        hpet(hpet::counter + sizeof(u32)) = 0;
        hpet(comparator) = hpet::raises_interrupts | hpet::sends_messages | hpet::made_narrow;
        hpet(comparator + hpet::comparator_message) = apic::delivery.place(apic::as_nmi);
    }
    const Ticks from = now();
    due_ = std::clamp(deadline, from + clock_.microseconds(shortest_microseconds),
                      from + clock_.milliseconds(patience_milliseconds));
    const u32 count =
        ((clock_.to_nanoseconds(due_ - from) * nanoseconds_to_counts_) >> fraction_bits) + 1;
    hpet(hpet::counter) = 0;
    hpet(comparator + hpet::comparator_value) = count;
    hpet(comparator + hpet::comparator_address) =
        apic::message_address | apic::message_destination.place(sleepers_[cpu].apic_id);
    aim_ = aim_cpu.place(cpu) | count;
    hpet(hpet::configuration) = hpet::enable;
}

bool Alarm::spend(CpuId cpu) {
    u64 aim = aim_;
    if (aim == 0 || aim_cpu.get(aim) != cpu || hpet(hpet::counter) < aim_count.get(aim) ||
        !aim_.compare_exchange_strong(aim, 0)) {
        return false;
    }
    sleepers_[cpu].deadline = never; // It names one again before its next entry.
    return true;
}

bool Alarm::claim_nmi(CpuId cpu) {
    return spend(cpu) || now() < sleepers_[cpu].stray_until.exchange(0);
}

// Two NMIs that come together may arrive as one, or may not.
void Alarm::note_nmi(CpuId cpu) {
    if (spend(cpu)) {
        sleepers_[cpu].stray_until = now() + clock_.milliseconds(patience_milliseconds);
    }
}

} // namespace uw::svm
