// Connects a mediator to its PCI function. It keeps the controller's registers trapped wherever the
// guest moves them, and closes every other way to them.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/disk/pci/messages.hpp"
#include "hv/disk/queued/controller.hpp"
#include "hv/disk/queued/transfer.hpp"

namespace uw::disk {

// Carries out a write to a function's configuration, unless it refuses to.
class ConfigurationWriter {
public:
    virtual bool write(pci::Change change) = 0;

protected:
    ~ConfigurationWriter() = default;
};

class Attachment final : public Hardware, MmioDevice, RamWatcher {
public:
    // Of the hypervisor's address space, and within one page table.
    static constexpr u64 window_size = bit(21);

    Attachment(const Surroundings& surroundings, Mmio& mmio, HostSpace& space, u64 window,
               pci::Function& function, unsigned bar);

    // For before the launch. Until `connect`, the registers are reached at their physical address,
    // as the firmware maps them. `release` in its place leaves the controller to the guest.
    [[nodiscard]] bool open(pci::Function& function);
    void connect(pci::Function& function, Controller& controller);
    void release();

    u32 function() const { return function_; }
    u64 size() const { return place_.size; }
    Messages& messages() { return messages_; }

    // For the guest's write. False if it was refused.
    bool configure(pci::Function& function, pci::Change change, ConfigurationWriter& writer);

    bool is_present() const override { return is_present_; }
    u32 read(u32 offset) override;
    void write(u32 offset, u32 value) override;
    bool watch(Physical page) override { return mmio_.watch(*this, page); }
    void unwatch(Physical page) override { mmio_.unwatch(*this, page); }

private:
    static constexpr u64 largest_bar = window_size / 2;

    u64 read(CpuId cpu, Range access) override;
    void write(CpuId cpu, Range access, u64 value) override;
    void before_access(CpuId cpu, Physical page) override;

    bool is_emulated(Range access) const;
    bool set_command(pci::Function& function, pci::Change change, ConfigurationWriter& writer);
    bool move(pci::Function& function, pci::Change change, ConfigurationWriter& writer);
    bool claim(u64 address);

    Disks& disks_;
    const MemoryMap& map_;
    Mmio& mmio_;
    Window window_;
    const u32 function_;
    const header::Bar bar_;
    const u8 power_;
    const u8 sata_;
    Messages messages_;
    const std::array<Range, 2> unemulated_;
    Controller* controller_ = nullptr;
    Range place_;
    bool is_present_ = false;
};

} // namespace uw::disk
