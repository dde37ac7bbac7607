#include "hv/disk/pci/messages.hpp"

#include "hv/x86/cpuid.hpp"

#include <bit>

namespace uw::disk {
namespace {

// In a capability's first word.
constexpr BitField control{16, 16};
constexpr u32 msi_enabled = bit(16);
constexpr u32 msi_is_wide = bit(23);
constexpr u32 msi_has_masks = bit(24);
constexpr BitField last_vector{16, 11};
constexpr u32 all_masked = bit(30);
constexpr u32 msi_x_enabled = bit(31);

constexpr u32 bar_number = low_bits(3);
constexpr u64 entry_size = 16;
constexpr u32 entry_masked = bit(0); // In its last word.

void set_control(pci::Function& function, u8 capability, u32 first_word) {
    if (capability != 0) {
        function.write(capability + sizeof(u16), control.get(first_word), sizeof(u16));
    }
}

} // namespace

Messages::Messages(pci::Function& function, const MemoryMap& map, const Window& window)
    : map_(map), window_(window), msi_(header::find(function, header::Capability::msi)),
      msi_x_(header::find(function, header::Capability::msi_x)) {
    if (msi_ != 0) {
        msi_words_ = 3 + std::popcount(function.read(msi_) & (msi_is_wide | msi_has_masks));
    }
    if (msi_x_ != 0) {
        vectors_ = last_vector.get(function.read(msi_x_)) + 1;
        table_ = function.read(msi_x_ + 4);
        pending_ = function.read(msi_x_ + 8);
    }
}

std::array<Range, 2> Messages::parts_in(unsigned bar) const {
    const auto part = [&](u32 place, u64 size) {
        return (place & bar_number) == bar ? Range{place & ~bar_number, size} : Range{};
    };
    return {part(table_, vectors_ * entry_size),
            part(pending_, (vectors_ + 63) / 64 * sizeof(u64))};
}

template <class Visit>
bool Messages::for_each_entry(pci::Function& function, Visit visit) {
    if (msi_x_ == 0 || (header::command_of(function) & header::decodes_memory) == 0) {
        return false;
    }
    const u64 start = header::Bar(function, table_ & bar_number).address(function);
    const Range table{start + (table_ & ~bar_number),
                      std::min<u64>(vectors_, max_vectors) * entry_size};
    if (start >= bit(x86::physical_address_bits()) || map_.touches_ram(pages_around(table)) ||
        !window_.show(pages_around(table))) {
        return false;
    }
    for (size_t vector = 0; vector < table.size / entry_size; ++vector) {
        visit(vector, &window_.at<u32>(table.start + vector * entry_size));
    }
    return true;
}

void Messages::save(pci::Function& function, size_t moment) {
    Saved& saved = saved_[moment];
    for (size_t index = 0; index < msi_words_; ++index) {
        saved.msi[index] = function.read(msi_ + index * sizeof(u32));
    }
    saved.msi_x = msi_x_ != 0 ? function.read(msi_x_) : 0;
    saved.has_table = for_each_entry(function, [&](size_t vector, const volatile u32* entry) {
        for (u32& word : saved.table[vector]) {
            word = *entry++;
        }
    });
}

// A message is changed only while it cannot be sent.
void Messages::restore(pci::Function& function, size_t moment) {
    const Saved& saved = saved_[moment];
    set_control(function, msi_, saved.msi[0] & ~msi_enabled);
    set_control(function, msi_x_, (saved.msi_x & msi_x_enabled) | all_masked);
    for (size_t index = 1; index < msi_words_; ++index) {
        function.write(msi_ + index * sizeof(u32), saved.msi[index], sizeof(u32));
    }
    if (saved.has_table) {
        for_each_entry(function, [&](size_t vector, volatile u32* entry) {
            entry[3] = saved.table[vector][3] | entry_masked;
            for (const u32 word : saved.table[vector]) {
                *entry++ = word;
            }
        });
    }
    set_control(function, msi_x_, saved.msi_x);
    set_control(function, msi_, saved.msi[0]);
}

} // namespace uw::disk
