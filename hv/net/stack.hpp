// The network stack and the card's driver, as a program in a domain of its own. Its owner does the
// locking.
#pragma once

#include "hv/host/domain.hpp"
#include "hv/net/mailbox.h"

namespace uw::net {

class Stack {
public:
    static u64 pages_needed();

    // False if the pool ran out.
    [[nodiscard]] bool prepare(PagePool& pool, Range registers);

    // Gives it the memory of a program that has never run. The card may be using its DMA area.
    void renew();

    // Carries out the call that is in the mailbox. Gives the trap if that failed.
    std::optional<Domain::Trap> run(HostCpu& cpu);

    UwMailbox& mailbox() const { return *mailbox_; }
    Range dma_area() const { return {address_of(dma_.data()), dma_.size()}; }

private:
    Domain* domain_ = nullptr;
    UwMailbox* mailbox_ = nullptr;
    std::span<u8> variables_;
    std::span<u8> dma_;
};

} // namespace uw::net
