#include "introspect/probes/breakpoints.hpp"

#include "hv/cpu/cpu.hpp"

namespace uw::probes {
namespace {

using namespace std::string_view_literals;

// Intel SDM volume 2, table 4-12, and what Linux puts over an unused ENDBR64. Kernels that can be
// traced start each function with one.
constexpr std::array no_operations{
    "\x0f\x1f\x44\x00\x00"sv,
    "\x66\x0f\x1f\x00"sv,
    "\x90"sv,
    "\x66\x90"sv,
    "\x0f\x1f\x00"sv,
    "\x0f\x1f\x40\x00"sv,
    "\x66\x0f\x1f\x44\x00\x00"sv,
    "\x0f\x1f\x80\x00\x00\x00\x00"sv,
    "\x0f\x1f\x84\x00\x00\x00\x00\x00"sv,
};

// The first of those, as a number.
constexpr u64 entry_nop = 0x00'00'44'1f'0f;
constexpr unsigned entry_nop_size = 5;

} // namespace

std::span<const Breakpoints::Breakpoint> Breakpoints::at(Virtual address) const {
    const Breakpoint* first = all_.begin() + hints_[hint_for(address)];
    if (first == all_.end() || first->address != address) {
        first = std::ranges::partition_point(
            all_, [&](const Breakpoint& each) { return each.address.value < address.value; });
    }
    const Breakpoint* last = first;
    while (last != all_.end() && last->address == address) {
        ++last;
    }
    return {first, last};
}

bool Breakpoints::has(const Listener& listener, Virtual address) const {
    return std::ranges::count(at(address), &listener, &Breakpoint::listener) != 0;
}

Outcome Breakpoints::add(Listener& listener, Virtual address, Physical place, Paging paging) {
    const Anchor anchor = paging.levels() != 0 ? Anchor{paging, address} : Anchor{};
    const Outcome outcome =
        address.offset() == place.offset() ? traps_.insert(place, anchor) : Outcome::bad_value;
    if (outcome == Outcome::done) {
        const auto position = std::to_address(at(address).end()) - all_.begin();
        all_.push_back({&listener, address, place, anchor});
        std::rotate(all_.begin() + position, all_.end() - 1, all_.end());
        renew_hints();
    }
    return outcome;
}

void Breakpoints::remove_if(auto condition) {
    all_.erase_if([&](const Breakpoint& each) {
        const bool goes = condition(each);
        if (goes) {
            traps_.remove(each.place, each.anchor);
        }
        return goes;
    });
    renew_hints();
}

void Breakpoints::renew_hints() {
    hints_ = {};
    for (size_t index = all_.size(); index-- != 0;) {
        hints_[hint_for(all_[index].address)] = index;
    }
}

void Breakpoints::remove(Listener& listener) {
    remove_if([&](const Breakpoint& each) { return each.listener == &listener; });
}

void Breakpoints::remove_lost() {
    remove_if([&](const Breakpoint& each) { return traps_.is_lost(each.place, each.anchor); });
}

// A breakpoint that follows its mapping needs no walk of the page tables to be recognised.
[[gnu::flatten]] bool Breakpoints::take(Cpu& cpu) {
    const Virtual address = cpu.vcpu().instruction_pointer();
    const auto candidates = at(address);
    if (!candidates.empty() && candidates.front().anchor.paging.levels() != 0 &&
        std::ranges::all_of(candidates.subspan(1), [&](const Breakpoint& each) {
            return each.place == candidates.front().place;
        })) [[likely]] {
        return serve(cpu, candidates, candidates.front().place);
    }
    const Translation found = memory_.translate(cpu.vcpu().paging(), address);
    return found &&
           (std::ranges::count(candidates, found.address, &Breakpoint::place) != 0 ||
            traps_.has(found.address)) &&
           serve(cpu, candidates, found.address);
}

bool Breakpoints::serve(Cpu& cpu, std::span<const Breakpoint> candidates, Physical place) {
    const auto any_here = [&](auto question) {
        return std::ranges::any_of(candidates, [&](const Breakpoint& each) {
            return each.place == place && question(*each.listener);
        });
    };
    if (!cpu.is_stepping() && any_here([&](Listener& each) { return each.holds(cpu); })) {
        cpu.vcpu().prepare_refetch();
        return true;
    }
    // An invalidation may have taken the CPU off its view before the instruction ran.
    if (!cpu.is_passing_substitute()) {
        if (any_here([&](Listener& each) { return each.diverts(cpu); })) {
            cpu.vcpu().prepare_refetch();
            return true;
        }
        any_here([&](Listener& each) { return each.hit(cpu), false; });
    }
    pass(cpu, place);
    return true;
}

// A NOP costs no second exit. The processor runs anything else itself, on a view of its own.
void Breakpoints::pass(Cpu& cpu, Physical place) {
    const auto word = memory_.load<u64>(place);
    if (word && place.offset() + entry_nop_size <= page_size &&
        (*word & low_bits(8 * entry_nop_size)) == entry_nop) [[likely]] {
        cpu.vcpu().skip_bytes(entry_nop_size);
    } else {
        pass_any(cpu, place);
    }
}

[[gnu::noinline]] void Breakpoints::pass_any(Cpu& cpu, Physical place) {
    std::array<u8, sizeof(u64)> bytes{};
    const auto code = std::span{bytes}.first(std::min(bytes.size(), page_size - place.offset()));
    if (!memory_.read(place, code) || code[0] == int3) {
        cpu.vcpu().deliver_breakpoint();
        return;
    }
    const auto* nop = std::ranges::find_if(no_operations, [&](std::string_view each) {
        return eventlog::text_of(code).starts_with(each);
    });
    if (nop != no_operations.end()) {
        cpu.vcpu().skip_bytes(nop->size());
    } else {
        cpu.vcpu().prepare_refetch();
        cpu.step_past_substitute(place.page());
    }
}

} // namespace uw::probes
