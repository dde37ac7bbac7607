// A machine for the real VT-x back end and the real page watches to run on, whose processors keep
// every translation for as long as the manual lets them (Intel SDM volume 3, section 30.4).
// Bochs flushes on each entry, so only here does a missing INVEPT or INVVPID show.
#pragma once

#include "hv/cpu/doorbells.hpp"
#include "hv/memory/code_patch.hpp"
#include "hv/vmx/ept_format.hpp"
#include "hv/vmx/vmx_vcpu.hpp"

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace uw::model {

inline constexpr u64 mib = bit(20);
inline constexpr u64 gib = bit(30);

// Mapped into the test's process at these very addresses, since the hypervisor maps one to one.
inline constexpr Range ram{gib, 256 * mib};
inline constexpr Range reserved{ram.start + 192 * mib, 16 * mib};

inline u64& word_at(u64 address) {
    return *pointer_to<u64>(address);
}

Mtrrs mtrrs_from(const std::map<u32, u64>& msrs, unsigned address_bits);

// What a processor finds in EPT, decoded from the manual rather than by the code under test.
struct Leaf {
    u64 frame;
    u64 size;
    Access access;
    MemoryType type;
};

class Machine;

class Processor {
public:
    Processor(Machine& machine, CpuId id);

    // Each runs one guest instruction to its end, through whatever exits that takes.
    u64 read(u64 address) { return load(address, Access::read); }
    u64 fetch(u64 address) { return load(address, Access::execute); }
    void write(u64 address, u64 value) { write_all({address}, value); }
    void write_all(const std::vector<u64>& addresses, u64 value);
    void fill(Range range, u64 value); // Like REP STOSQ.
    void load_cr3(u64 value);
    void init();

    // One entry of a write, so that other CPUs can act in the middle. True when it is done.
    bool try_write(u64 address, u64 value) { return try_write_all({address}, value); }
    bool try_write_all(const std::vector<u64>& addresses, u64 value);

    std::map<u64, u64> vmcs;
    std::set<std::string> linear_tlb; // Emptied by INVVPID for the guest's VPID.
    std::function<void(u64 operand)> on_root_loaded = [](u64) {};
    unsigned exits = 0;

    void invept(u64 ept_pointer);
    void resume(x86::Registers& registers);

    // Takes any invalidation first, as a CPU does before it asks the services.
    void patch_code(u64 address, std::span<const u8> bytes);

    std::unique_ptr<vmx::VmxVcpu> vcpu;

private:
    // Does the guest's work, or sets up an exit and returns false.
    using Instruction = std::function<bool(x86::Registers&)>;

    void serve_requests();
    u64 load(u64 address, Access access);
    Instruction store(const std::vector<u64>& addresses, u64 value);
    bool enter(const Instruction& instruction);
    void finish(const Instruction& instruction);
    bool exit_with(vmx::Reason reason, u64 qualification = 0);
    std::optional<u64> translate(u64 address, Access access);

    Machine& machine_;
    CpuId id_;
    WatchedStep step_;
    CodePatch patch_;
    const Instruction* instruction_ = nullptr;
    bool done_ = false;
    bool advance_ = true;

    // By EPT root, level and address: entries of every level are cached.
    std::map<std::tuple<u64, x86::Level, u64>, u64> ept_cache_;
};

struct Options {
    unsigned cpus = 2;
    u64 pool_pages = 1024;
    unsigned address_bits = 40;
    bool huge_pages = true;
    bool execute_only = true;
    bool walks_are_writes = false; // Only the format says so. The processors walk no guest table.
    std::map<u32, u64> mtrrs{{0xfe, 0x50a}, {0x2ff, 0x806}}; // All write-back.
};

class Machine {
    struct Ram {
        Ram();
        ~Ram();
    } ram_;
    std::vector<Doorbell> bells_;

    struct Format final : SecondLevelFormat {
        explicit Format(const Options& options)
            : ept(options.huge_pages, options.execute_only), walks(options.walks_are_writes) {}

        TableShape shape() const override { return ept.shape(); }
        Access expressible(Access wanted) const override { return ept.expressible(wanted); }
        bool walks_are_writes() const override { return walks; }
        u64 with_access(u64 bits, Access to) const override { return ept.with_access(bits, to); }
        u64 with_type(u64 bits, MemoryType to) const override { return ept.with_type(bits, to); }

        vmx::EptFormat ept;
        bool walks;
    } format_;

public:
    explicit Machine(const Options& options = {});

    Processor& cpu(CpuId id) { return *cpus_[id]; }
    Leaf leaf(u64 address) const;
    PageWatches::Watch add(PageWatcher& watcher, Access access);

    const MemoryMap map{{&ram, 1}, reserved};
    PagePool pool;
    Doorbells doorbells;
    PageWatches watches;
    GuestMemory memory;
    unsigned nmis_sent = 0;

private:
    std::vector<std::unique_ptr<Processor>> cpus_;
};

} // namespace uw::model
