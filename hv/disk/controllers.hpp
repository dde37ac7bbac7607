// All of the machine's disk controllers: finds them, gives each its mediator, and numbers the
// disks.
#pragma once

#include "hv/disk/ide.hpp"
#include "hv/disk/pci/attachment.hpp"

namespace uw::disk {

class Controllers {
public:
    static constexpr size_t max_attached = 8; // AHCI and NVMe together.

    // What `prepare` will take from the pool on this machine.
    static u64 pages_needed();

    Controllers(Disks& disks, Ports& ports) : ide(disks, ports), disks_(disks) {}

    struct Machine {
        PagePool& pool;
        HostSpace& space;
        GuestMemory& memory;
        Mmio& mmio;
        Reporter& reporter;
        const Clock& clock;
        CpuId (*this_cpu)();
    };

    // False if memory ran out. It resets NVMe controllers, so their drivers must start anew.
    [[nodiscard]] bool prepare(const Machine& machine);

    // All that a mediated controller reads or writes of the hypervisor's memory.
    Range dma_area() const { return area_.range(); }

    // Has `write(change)` carry out the guest's write to a function's configuration, unless that
    // would take a controller out of its mediator's sight. `write` may refuse too.
    template <class Write>
    bool configure(pci::Function& function, pci::Change change, Write write) {
        struct Writer final : ConfigurationWriter {
            explicit Writer(Write& given) : call(given) {}
            bool write(pci::Change each) override { return call(each); }
            Write& call;
        } writer(write);
        return configure_by(function, change, writer);
    }

    // What PciGuard and the mediators do not: MSI and MSI-X. The guest must be paused.
    void save(size_t moment);
    void restore(size_t moment);

    Ide ide;

private:
    bool configure_by(pci::Function& function, pci::Change change, ConfigurationWriter& writer);
    bool attach_all(const Machine& machine);
    void adopt(Attachment& attachment, Controller* controller);

    template <class Visit>
    void for_each_function(Visit visit);

    Disks& disks_;
    DmaArea area_;
    StaticVector<Attachment*, max_attached> attached_;
};

} // namespace uw::disk
