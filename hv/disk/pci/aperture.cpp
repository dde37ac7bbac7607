#include "hv/disk/pci/aperture.hpp"

#include "hv/x86/cpuid.hpp"

namespace uw::disk {

// It makes the window's page tables, so that mapping it needs no memory later.
bool Aperture::prepare(pci::Function& function) {
    place_.size = bar_.measure(function);
    return place_.size != 0 && place_.size <= largest &&
           machine_.space.unmap({window_, page_size}) && claim(function) && is_present_;
}

// No CPU can reach an address as high as that of a BAR which is being measured.
bool Aperture::claim(pci::Function& function) {
    const u64 address = bar_.address(function);
    if (is_present_ && address == place_.start) {
        return true;
    }
    release();
    if (address >= bit(std::min(x86::physical_address_bits(), PageTable::address_bits))) {
        return true;
    }
    has_moved_ = has_moved_ || (uses_window_ && address != place_.start);
    fresh_.reset();
    place_.start = address;
    is_present_ =
        address != 0 && !machine_.map.touches_ram(pages()) &&
        machine_.space.map({window_, pages().size}, {pages().start}, HostSpace::Use::device) &&
        machine_.mmio.trap(device_, pages(), Access::all);
    return is_present_;
}

void Aperture::release() {
    if (std::exchange(is_present_, false)) {
        machine_.mmio.untrap(device_, pages());
    }
}

} // namespace uw::disk
