// A controller's MSI and MSI-X. They are the guest's, and are touched only to save and restore them
// while it is paused (PCI Local Bus 3.0, section 6.8).
#pragma once

#include "hv/disk/pci/header.hpp"
#include "hv/disk/pci/window.hpp"
#include "hv/disk/request.hpp"

namespace uw::disk {

class Messages {
public:
    // No queue is given a later one.
    static constexpr size_t max_vectors = 64;

    Messages(pci::Function& function, const MemoryMap& map, const Window& window);

    // The table and its pending bits, as far as they lie in this BAR.
    std::array<Range, 2> parts_in(unsigned bar) const;

    void save(pci::Function& function, size_t moment);
    void restore(pci::Function& function, size_t moment);

private:
    struct Saved {
        std::array<u32, 5> msi{};
        u32 msi_x = 0;
        bool has_table = false;
        std::array<std::array<u32, 4>, max_vectors> table{};
    };

    // False if it cannot be reached.
    template <class Visit>
    bool for_each_entry(pci::Function& function, Visit visit);

    const MemoryMap& map_;
    Window window_;
    u8 msi_;
    u8 msi_words_ = 0; // That can be written.
    u8 msi_x_;
    u32 vectors_ = 0;
    u32 table_ = 0; // This and the next have the BAR's number in their lowest bits.
    u32 pending_ = 0;
    std::array<Saved, Mediator::most_moments> saved_{};
};

} // namespace uw::disk
