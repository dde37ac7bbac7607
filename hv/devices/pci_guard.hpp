// Applies the rules for BARs and bridges to the guest's configuration writes, hides functions, and
// can keep them from mastering the bus. At the ports the address and the data are written
// separately, and checking a write moves the address, so every access goes through one lock.
#pragma once

#include "hv/devices/pci_bars.hpp"
#include "hv/devices/ports.hpp"
#include "hv/disk/controllers.hpp"
#include "hv/report/reporter.hpp"

#include <bitset>

namespace uw {

class PciGuard final : public PortDevice {
public:
    static constexpr size_t max_functions = 256;
    static constexpr size_t max_pinned = 32;
    static constexpr size_t max_hidden = 72;

    struct Function {
        u32 address;
        u32 identity;
        u8 base_class;
        bool wants_bus; // By the guest's word, which is what it reads back.
    };

    // Bit N stands for `functions()[N]`.
    using Set = std::bitset<max_functions>;

    struct State {
        struct Header {
            u32 command;
            std::array<u32, 6> bars; // A bridge has its buses and windows here.
        };

        u32 address = 0;
        std::array<Header, max_functions> headers{};
    };

    PciGuard(Reporter& reporter, disk::Controllers& controllers, const MemoryMap& memory,
             Range ports)
        : reporter_(reporter), controllers_(controllers), rules_(memory, ports) {}

    // These are for the time before the guest starts.
    void pin_mediated(const disk::Disks& disks); // They keep their addresses for good.
    void hide(u32 address); // So does this one, whose place looks empty and stays reachable.
    void keep_clear(Range registers) { rules_.keep_clear(registers); }
    void hold_window_at(u64 origin); // Keeps the chipset from moving ECAM, if it could.

    std::span<const u32> pinned() const { return {pinned_.begin(), pinned_.size()}; }
    bool is_hidden(u32 address) const { return std::ranges::count(hidden_, address) != 0; }

    // Whether the function has aborted another's access since the last call.
    bool take_abort(u32 address);

    // For accesses that do not come through the ports. The guest sees these bits set in the
    // function's command register, though they are not.
    u32 withheld_bits(u32 address);
    void write(CpuId cpu, pci::Function& function, pci::Change change);

    // These are for times when no CPU runs the guest. The rest need `survey`, which takes long.
    void survey();
    void save(State& state);
    void restore(const State& state);

    // Their wishes are as of the last `save`.
    std::span<const Function> functions() const { return {functions_.begin(), functions_.size()}; }

    // Keeps just these from mastering the bus. If there are any, so it does with a function that
    // has come since the survey.
    void withhold_bus(const Set& withheld);

    Claims claims() const override;
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId cpu, Port port, u32 value) override;

private:
    template <class Work>
    void borrow_ports(Work work);
    void write_data(CpuId cpu, Port port, u32 value);
    void write_for_guest(CpuId cpu, pci::Function& function, pci::Change change);
    bool takes_away(pci::Function& function, pci::Change change) const;
    u32 bits_withheld_from(u32 address);
    bool configure(pci::Function& function, pci::Change change);
    Function* withheld_at(u32 address);

    Spinlock lock_;
    Reporter& reporter_;
    disk::Controllers& controllers_;
    PciBarRules rules_;
    StaticVector<u32, max_pinned> pinned_;
    StaticVector<u32, max_hidden> hidden_;
    bool holds_window_ = false;
    StaticVector<Function, max_functions> functions_;
    Function stranger_{}; // Stands for all that are not listed.
    Set withheld_;
    bool is_withholding_ = false;
};

} // namespace uw
