// One BAR of a mediated controller. Wherever it answers, it is trapped for the guest and mapped for
// the hypervisor.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/disk/pci/bar.hpp"
#include "hv/host/host_space.hpp"

#include <bitset>

namespace uw::disk {

class Aperture {
public:
    static constexpr u64 largest = bit(20);

    struct Machine {
        HostSpace& space;
        Mmio& mmio;
        const MemoryMap& map;
        CpuId (*this_cpu)();
    };

    // The window has `largest` bytes of the hypervisor's address space.
    Aperture(const Machine& machine, MmioDevice& device, u64 window, Bar bar)
        : machine_(machine), device_(device), window_(window), bar_(bar) {}

    // These two are for a function that does not decode. False if the BAR is of no use, or if its
    // place cannot be trapped.
    [[nodiscard]] bool prepare(pci::Function& function);
    [[nodiscard]] bool claim(pci::Function& function);
    void release();

    // Until then it is reached at its physical address, as the firmware maps it.
    void use_window() { uses_window_ = true; }

    const Bar& bar() const { return bar_; }
    bool is_present() const { return is_present_; }
    Range place() const { return place_; }
    bool traps(Range access) const { return is_present_ && pages().contains(access); }

    // In one of its pages. A CPU drops what it knew of the window when it next uses it.
    template <class T>
    volatile T& at(u64 physical) {
        if (has_moved_ && !fresh_[machine_.this_cpu()]) [[unlikely]] {
            fresh_[machine_.this_cpu()] = true;
            HostSpace::invalidate_this_cpu();
        }
        return *pointer_to<volatile T>(physical + (uses_window_ ? window_ - pages().start : 0));
    }

private:
    // A BAR is aligned to its size, which is a power of two.
    Range pages() const { return {place_.start & -page_size, std::max(place_.size, page_size)}; }

    const Machine machine_;
    MmioDevice& device_;
    const u64 window_;
    const Bar bar_;
    Range place_;
    bool is_present_ = false;
    bool uses_window_ = false;
    bool has_moved_ = false;
    std::bitset<UW_MAX_CPUS> fresh_;
};

} // namespace uw::disk
