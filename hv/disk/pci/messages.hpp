// A controller's MSI and MSI-X (PCI Local Bus 3.0, section 6.8). They are the guest's, but a
// message is a write by the device, so its address is kept among those of interrupts.
#pragma once

#include "hv/disk/pci/aperture.hpp"
#include "hv/disk/request.hpp"

namespace uw::disk {

class Messages {
public:
    // No queue is given a later one.
    static constexpr size_t max_vectors = 64;

    explicit Messages(pci::Function& function);

    // The number of the BAR that has the table, if there is one.
    std::optional<unsigned> table_bar() const;

    // Within a BAR. Each is empty if it lies in another.
    Range table_in(unsigned bar) const;
    Range pending_in(unsigned bar) const;

    // What to write in place of the guest's value: to the configuration, or to a word of the table.
    pci::Change tamed(pci::Function& function, pci::Change change) const;
    static u32 tamed(u64 offset, u32 value);

    // For a paused guest, with the aperture that has the table.
    void save(pci::Function& function, Aperture& aperture, size_t moment);
    void restore(pci::Function& function, Aperture& aperture, size_t moment) const;

private:
    struct Saved {
        std::array<u32, 5> msi{};
        u32 msi_x = 0;
        size_t vectors = 0;
        std::array<std::array<u32, 4>, max_vectors> table{};
    };

    volatile u32* entry(Aperture& aperture, size_t vector) const;

    u8 msi_;
    u8 msi_words_ = 0; // That can be written.
    bool is_msi_wide_ = false;
    u8 msi_x_;
    u32 vectors_ = 0;
    u32 table_ = 0; // This and the next have the BAR's number in their lowest bits.
    u32 pending_ = 0;
    std::array<Saved, Mediator::most_moments> saved_{};
};

} // namespace uw::disk
