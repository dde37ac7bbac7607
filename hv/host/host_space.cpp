#include "hv/host/host_space.hpp"

#include "hv/host/image.hpp"
#include "hv/x86/cpuid.hpp"
#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

using x86::entry::accessed, x86::entry::cache_disable, x86::entry::dirty, x86::entry::no_execute,
    x86::entry::present, x86::entry::writable, x86::entry::write_through;

// With these set beforehand, the processor never writes to the tables.
constexpr u64 in_use = present | accessed | dirty;

} // namespace

u64 HostSpace::bits_for(Use use) {
    switch (use) {
    case Use::code:
        return in_use;
    case Use::constants:
        return in_use | no_execute;
    case Use::variables:
        return in_use | no_execute | writable;
    case Use::device:
        return in_use | no_execute | writable | cache_disable | write_through;
    }
    __builtin_unreachable();
}

HostSpace::HostSpace(PagePool& pool, x86::Table& root)
    : table_(pool, root, {present | writable | accessed, largest_page()}) {}

x86::Level HostSpace::largest_page() {
    return x86::has(x86::feature::huge_pages) ? 3 : 2;
}

bool HostSpace::map_all(const MemoryMap& memory) {
    const auto as_is = [&](Range range, Use use) { return map(range, {range.start}, use); };
    const auto as_data = [&](Range range) { return as_is(range, Use::variables); };
    return std::ranges::all_of(memory.ram, as_data) &&
           std::ranges::all_of(memory.annexes, as_data) && as_data(memory.reserved) &&
           as_is(image::code(), Use::code) && as_is(image::constants(), Use::constants);
}

bool HostSpace::map(Range range, Physical frame, Use use) {
    const Locked locked(lock_);
    return table_.map(range, {frame.value, bits_for(use)});
}

bool HostSpace::unmap(Range range) {
    const Locked locked(lock_);
    return table_.update(range, [](Range, Mapping) { return std::optional{Mapping{}}; });
}

void HostSpace::invalidate_this_cpu() {
    x86::write_cr3(x86::read_cr3());
}

} // namespace uw
