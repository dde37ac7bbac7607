// Connects a mediator to its PCI function. It keeps the controller's registers trapped wherever the
// guest moves them, and closes every other way to them.
#pragma once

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
    // Of the hypervisor's address space.
    static constexpr u64 window_size = 2 * Aperture::largest;

    Attachment(Disks& disks, const Aperture::Machine& machine, u64 window, pci::Function& function,
               unsigned bar);

    // For before the launch. `release` in the place of `connect` leaves the controller to the
    // guest.
    [[nodiscard]] bool open(pci::Function& function);
    void connect(pci::Function& function, Controller& controller);
    void release();

    u32 function() const { return function_; }
    u64 size() const { return registers_.place().size; }

    // For the guest's write. False if it was refused.
    bool configure(pci::Function& function, pci::Change change, ConfigurationWriter& writer);

    void save(pci::Function& function, size_t moment) { messages_.save(function, table(), moment); }
    void restore(pci::Function& function, size_t moment) {
        messages_.restore(function, table(), moment);
    }

    bool is_present() const override { return registers_.is_present(); }
    u32 read(u32 offset) override;
    void write(u32 offset, u32 value) override;
    bool watch(Physical page) override { return mmio_.watch(*this, page); }
    void unwatch(Physical page) override { mmio_.unwatch(*this, page); }

private:
    // What a word of a trapped page is. The last may be another device's.
    enum class Use : u8 { emulated, table, plain };

    u64 read(CpuId cpu, Range access) override;
    void write(CpuId cpu, Range access, u64 value) override;
    void before_access(CpuId cpu, Physical page) override;

    bool has_table_apart() const { return table_bar_ != bar_; }
    Aperture& table() { return has_table_apart() ? other_ : registers_; }
    Aperture* aperture_for(Range access);
    Use use_of(const Aperture& aperture, u64 address) const;
    bool set_command(pci::Function& function, pci::Change change, ConfigurationWriter& writer);
    bool move(pci::Function& function, const Bar& bar, pci::Change change,
              ConfigurationWriter& writer);

    Disks& disks_;
    Mmio& mmio_;
    const u32 function_;
    const u8 power_;
    const u8 sata_;
    Messages messages_;
    const unsigned bar_;
    const unsigned table_bar_;
    Aperture registers_;
    Aperture other_;
    Controller* controller_ = nullptr;
};

} // namespace uw::disk
