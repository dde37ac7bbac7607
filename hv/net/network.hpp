// Takes a network card from the guest, and keeps the stack that drives it running. The card is
// polled, since interrupts belong to the guest. Any CPU may call, with any lock held.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/devices/pci_guard.hpp"
#include "hv/net/stack.hpp"

namespace uw {
class Cpu;
} // namespace uw

namespace uw::net {

using Endpoint = UwEndpoint;

// As "10.0.2.15".
using AddressText = StaticVector<char, sizeof "255.255.255.255">;
AddressText spell(u32 address);

class Network final : MmioDevice {
public:
    // See UwStackCall.
    struct Call {
        UwStackCall kind;
        u32 socket = 0;
        Endpoint endpoint{};
        bool flag = false;
        u32 size = 0; // If there are no bytes.
        std::span<const u8> in{};
        std::span<u8> out{};
    };

    struct Answer {
        int result;
        Endpoint endpoint;
    };

    static u64 pages_needed(const UwNetwork& settings) {
        return settings.registers.size != 0 ? Stack::pages_needed() + 4 : 0;
    }

    Network(const UwNetwork& settings, const Clock& clock) : settings_(settings), clock_(clock) {}

    bool exists() const { return settings_.registers.size != 0; }

    // False if the pool ran out.
    [[nodiscard]] bool prepare(PagePool& pool, Mmio& mmio, PciGuard& pci);

    u32 function() const { return settings_.function; }
    Range dma_area() const { return stack_.dma_area(); }

    // The rest is for a network that exists, once the boot CPU has been launched.

    // A call that ends in a fault gives ENETDOWN. Sizes in the answer fit what was given.
    Answer call(const Call& wanted);

    UwSocketState state_of(u32 socket);
    UwLinkState link_state();
    u32 address() const { return address_; } // 0 until there is one.

    // It rises whenever the stack starts anew, with no socket.
    u64 life() const { return life_; }

    // The sockets that the network has changed since the last call, as bits.
    u64 take_stirred() { return stirred_.exchange(0); }

    void look(Cpu& cpu);

    // For the boot CPU's tick, with no lock held.
    void keep_house(Reporter& reporter);

    // Whether the guest is to be kept off the network, as during a checkpoint's interval.
    std::atomic<bool> is_withheld{false};

private:
    // The guest finds nothing at the card's registers.
    u64 read(CpuId, Range) override { return ~u64{0}; }
    void write(CpuId, Range, u64) override {}

    bool start(Cpu& cpu);
    bool run(Cpu& cpu, UwStackCall kind);

    const UwNetwork& settings_;
    const Clock& clock_;
    Spinlock lock_;
    Stack stack_;
    bool is_running_ = false;
    Ticks start_due_ = 0;
    Ticks last_activity_ = 0;
    std::atomic<Ticks> poll_due_{0};
    std::atomic<CpuId> poller_{boot_cpu};
    std::atomic<u64> life_{0};
    std::atomic<u64> stirred_{0};
    std::atomic<u32> address_{0};

    // What has yet to be reported.
    std::optional<Domain::Trap> fault_;
    u32 reported_address_ = 0;
    u32 reported_refusals_ = 0;
};

} // namespace uw::net
