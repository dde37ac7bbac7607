// The machine's PCI IDE controllers: finds them, follows their ports wherever the guest moves them,
// and hands each access to its channel (PCI IDE Controller Specification 1.0).
#pragma once

#include "hv/devices/pci.hpp"
#include "hv/devices/ports.hpp"
#include "hv/disk/ide_channel.hpp"

namespace uw::disk {

class Ide final : public PortDevice, public QuickPorts {
public:
    // What `prepare` will take from the pool on this machine, and the size of its `tables`.
    static u64 pages_needed();
    static u64 dma_pages_needed();

    Ide(Disks& disks, Ports& ports) : disks_(disks), ports_(ports) {}

    // False if memory ran out.
    [[nodiscard]] bool prepare(PagePool& pool, std::span<u8> tables, const GuestMemory& memory,
                               Reporter& reporter, const Clock& clock);

    // Has `write()` carry out the guest's write to a function's configuration, unless that would
    // move a controller over ports that are trapped. `write` may refuse too.
    template <class Write>
    bool configure(pci::Function& function, pci::Change change, Write write) {
        const Locked locked(disks_.lock);
        const bool done = admit(function, change) && write();
        follow(function);
        return done;
    }

    Claims claims() const override { return {}; } // They move, so it traps them itself.
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId cpu, Port port, u32 value) override;
    bool answer_at_once(exits::PortAccess access, u64& rax) override;

private:
    static constexpr size_t max_controllers = 2;

    struct Channel {
        u32 function;
        unsigned index; // On its controller.
        IdeChannel* mediator;
    };

    static StaticVector<u32, max_controllers> find_controllers();
    bool admit(pci::Function& function, pci::Change change);
    void follow(pci::Function& function);
    void trap(const IdeChannel::Ports& ports);

    bool overlaps(Range ports) const;
    std::optional<u8> read_byte(CpuId cpu, u16 port);
    bool write_byte(CpuId cpu, u16 port, u8 value);
    IdeChannel* with_data_port(u16 port) const;

    Disks& disks_;
    Ports& ports_;
    StaticVector<Channel, 2 * max_controllers> channels_;
    IdeChannel* latest_ = nullptr; // The one that the guest last wrote to answers at once.
};

} // namespace uw::disk
