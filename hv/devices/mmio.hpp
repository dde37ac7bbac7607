// The few pages of device registers that the guest does not reach directly.
#pragma once

#include "hv/emulate/instruction_cache.hpp"
#include "hv/emulate/memory_instruction.hpp"
#include "hv/report/reporter.hpp"

namespace uw {

// An access has a physical address and 1, 2, 4 or 8 bytes. It lies in one page, but may be
// unaligned. No lock is held, so a call may still arrive just after the trap was lifted.
class MmioDevice {
public:
    virtual u64 read(CpuId cpu, Range access) = 0;
    virtual void write(CpuId cpu, Range access, u64 value) = 0;

protected:
    ~MmioDevice() = default;
};

// Hears of the guest's accesses to a page of RAM, which then go ahead. No lock is held either.
class RamWatcher {
public:
    virtual void before_access(CpuId cpu, Physical page) = 0;

protected:
    ~RamWatcher() = default;
};

class Mmio final : PageWatcher {
public:
    using VcpuOf = Vcpu& (*)(CpuId);

    Mmio(PageWatches& watches, const GuestMemory& memory, Reporter& reporter, VcpuOf vcpu_of)
        : watches_(watches), memory_(memory), reporter_(reporter), vcpu_of_(vcpu_of) {}

    [[nodiscard]] bool prepare();

    // Whole pages, for `Access::write` or `Access::all`. False if another device has one of them,
    // or if memory ran out.
    [[nodiscard]] bool trap(MmioDevice& device, Range pages, Access access);

    // With the same range.
    void untrap(MmioDevice& device, Range pages);

    bool has_device_at(Physical address);

    // Like `trap` and `untrap`, for a page of RAM.
    [[nodiscard]] bool watch(RamWatcher& watcher, Physical page);
    void unwatch(RamWatcher& watcher, Physical page);

private:
    struct Trap {
        MmioDevice* device = nullptr; // At most one of these two is set.
        RamWatcher* watcher = nullptr;
        Range pages;
        PageWatches::Watch watch{};
    };

    bool add(const Trap& trap);
    Trap* find(u64 address);
    void remove(const Trap& trap);
    Trap trap_at(Physical address);
    Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;

    PageWatches& watches_;
    const GuestMemory& memory_;
    Reporter& reporter_;
    VcpuOf vcpu_of_;
    PageWatches::Watch on_writes_{};
    PageWatches::Watch on_all_{};
    InstructionCache<MemoryInstruction> instructions_;
    Spinlock lock_;
    StaticVector<Trap, 128> traps_;
};

} // namespace uw
