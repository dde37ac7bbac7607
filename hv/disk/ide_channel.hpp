// Mediates one IDE channel, with its two devices and its bus master. The guest keeps its own
// driver.
//
// Registers are written through and noted. A command that touches what the disk holds is kept back
// until the services have seen it, and is then issued from the notes, so that what runs is what
// they saw. Only the device can interrupt the guest, so a request that is not to reach the disk is
// replaced by a command that just fails or succeeds.
#pragma once

#include "hv/cpu/exit.hpp"
#include "hv/disk/ata.hpp"
#include "hv/disk/disks.hpp"
#include "hv/disk/region_table.hpp"
#include "hv/report/reporter.hpp"

namespace uw::disk {

class IdeChannel final : public Mediator {
public:
    struct Ports {
        Range task;    // The data port and the task file.
        Range control; // Read, it gives the status with no effect.
        Range engine;  // The bus master.
    };

    // Offsets among the engine's ports. The guest has the status to itself.
    static constexpr unsigned engine_command = 0;
    static constexpr unsigned engine_status = 2;
    static constexpr Range engine_table{4, 4};

    IdeChannel(Disks& disks, Reporter& reporter, const Clock& clock, const GuestMemory& memory,
               std::span<RegionTable::Descriptor, RegionTable::capacity> storage)
        : disks_(disks), reporter_(reporter), clock_(clock), table_(memory, storage) {}

    // While the firmware's driver is idle. False if the machine has too many disks.
    [[nodiscard]] bool take_over(const Ports& ports);

    const Ports& ports() const { return ports_; }
    void move_to(const Ports& ports) { ports_ = ports; }

    // The guest's accesses.
    u32 read_data(unsigned size) const;
    void write_data(u32 value, unsigned size) const;
    u8 read_task(CpuId cpu, ata::Register name);
    void write_task(CpuId cpu, ata::Register name, u8 value);
    u8 read_status(CpuId cpu, u16 port);
    void write_control(CpuId cpu, u8 value);
    u8 read_engine(unsigned offset) const;
    void write_engine(CpuId cpu, unsigned offset, u8 value);

    // The commonest of those, if no service need hear of them.
    bool answer_at_once(exits::PortAccess access, u64& rax);

    void carry_out(Request& request, Verdict verdict) override;
    void read(const Request& held, const OwnRead& own) override;
    void poll() override;
    u64 reach() const override { return RegionTable::reach; }

private:
    enum class Phase : u8 {
        idle,     // Or busy with a command that no service cares about.
        awaiting, // A DMA command has come, and its table is not final until the engine starts.
        held,
        running,
    };

    bool is_kept_back() const { return phase_ == Phase::awaiting || phase_ == Phase::held; }
    bool is_free(CpuId cpu);
    void notice(CpuId cpu, u8 status);
    void end(CpuId cpu, bool succeeded);

    void take_command(CpuId cpu, u8 code);
    void take_engine_command(CpuId cpu, u8 value);
    void submit_with_table(CpuId cpu);
    bool start_unseen(u8 value);
    bool try_to_copy_table(std::optional<u64> size);
    bool copy_table(CpuId cpu, std::optional<u64> size);
    void stop_engine(u8 direction);
    void start_engine(u8 direction) const;
    void issue(const ata::TaskFile& task, u8 code, bool is_48_bit) const;
    void end_own_read(bool succeeded);

    Disks& disks_;
    Reporter& reporter_;
    const Clock& clock_;
    Ports ports_{};
    u32 first_device_ = 0;
    Phase phase_ = Phase::idle;

    // As the guest wrote them.
    ata::TaskFile task_;
    u64 guest_sector_ = 0;
    u8 control_ = 0;
    u8 engine_ = 0;
    std::array<u8, engine_table.size> guest_table_{};

    ata::Kind kind_;
    u8 direction_ = 0; // That the command needs.
    Request request_;
    std::optional<OwnRead> own_; // Its buffer shrinks as it is filled.
    std::optional<Verdict> after_own_;
    RegionTable table_;
};

} // namespace uw::disk
