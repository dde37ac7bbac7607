#include "hv/disk/pci/messages.hpp"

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

// Intel SDM volume 3, section 12.11.1.
constexpr Range interrupt_addresses{0xfee0'0000, 0x10'0000};

void set_control(pci::Function& function, u8 capability, u32 first_word) {
    if (capability != 0) {
        function.write(capability + sizeof(u16), control.get(first_word), sizeof(u16));
    }
}

} // namespace

Messages::Messages(pci::Function& function)
    : msi_(pci::find(function, pci::Capability::msi)),
      msi_x_(pci::find(function, pci::Capability::msi_x)) {
    if (msi_ != 0) {
        msi_words_ = 3 + std::popcount(function.read(msi_) & (msi_is_wide | msi_has_masks));
        is_msi_wide_ = (function.read(msi_) & msi_is_wide) != 0;
    }
    if (msi_x_ != 0) {
        vectors_ = last_vector.get(function.read(msi_x_)) + 1;
        table_ = function.read(msi_x_ + 4);
        pending_ = function.read(msi_x_ + 8);
    }
}

std::optional<unsigned> Messages::table_bar() const {
    return msi_x_ != 0 ? std::optional<unsigned>{table_ & bar_number} : std::nullopt;
}

Range Messages::table_in(unsigned bar) const {
    return (table_ & bar_number) == bar ? Range{table_ & ~bar_number, vectors_ * entry_size}
                                        : Range{};
}

Range Messages::pending_in(unsigned bar) const {
    return (pending_ & bar_number) == bar
               ? Range{pending_ & ~bar_number, (vectors_ + 63) / 64 * sizeof(u64)}
               : Range{};
}

pci::Change Messages::tamed(pci::Function& function, pci::Change change) const {
    const Range address{msi_ + sizeof(u32), is_msi_wide_ ? sizeof(u64) : sizeof(u32)};
    if (msi_ == 0 || !address.contains(change.offset)) {
        return change;
    }
    const u8 word = change.offset & pci::address_register;
    return {word, sizeof(u32),
            tamed(word - address.start, change.applied_to(word, function.read(word)))};
}

u32 Messages::tamed(u64 offset, u32 value) {
    switch (offset % entry_size) {
    case 0:
        return interrupt_addresses.start | value % interrupt_addresses.size;
    case sizeof(u32):
        return 0;
    default:
        return value;
    }
}

volatile u32* Messages::entry(Aperture& aperture, size_t vector) const {
    return &aperture.at<u32>(aperture.place().start + (table_ & ~bar_number) + vector * entry_size);
}

void Messages::save(pci::Function& function, Aperture& aperture, size_t moment) {
    Saved& saved = saved_[moment];
    for (size_t index = 0; index < msi_words_; ++index) {
        saved.msi[index] = function.read(msi_ + index * sizeof(u32));
    }
    saved.msi_x = msi_x_ != 0 ? function.read(msi_x_) : 0;
    saved.vectors = aperture.is_present() ? std::min<size_t>(vectors_, max_vectors) : 0;
    for (size_t vector = 0; vector < saved.vectors; ++vector) {
        for (const volatile u32* real = entry(aperture, vector); u32 & word : saved.table[vector]) {
            word = *real++;
        }
    }
}

// A message is changed only while it cannot be sent.
void Messages::restore(pci::Function& function, Aperture& aperture, size_t moment) const {
    const Saved& saved = saved_[moment];
    set_control(function, msi_, saved.msi[0] & ~msi_enabled);
    set_control(function, msi_x_, (saved.msi_x & msi_x_enabled) | all_masked);
    for (size_t index = 1; index < msi_words_; ++index) {
        function.write(msi_ + index * sizeof(u32), saved.msi[index], sizeof(u32));
    }
    for (size_t vector = 0; vector < saved.vectors && aperture.is_present(); ++vector) {
        volatile u32* real = entry(aperture, vector);
        real[3] = saved.table[vector][3] | entry_masked;
        for (const u32 word : saved.table[vector]) {
            *real++ = word;
        }
    }
    set_control(function, msi_x_, saved.msi_x);
    set_control(function, msi_, saved.msi[0]);
}

} // namespace uw::disk
