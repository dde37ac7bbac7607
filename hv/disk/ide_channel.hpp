// Mediates one IDE channel, with its two devices and its bus master. The guest keeps its own
// driver.
//
// Registers are written through and noted. A command that touches what the disk holds is kept back
// until the services have seen it, and is then issued from the notes, so that what runs is what
// they saw. Only the device can interrupt the guest, so a request that is not to reach the disk is
// replaced by a command that just fails or succeeds.
//
// Its functions are in ide_channel.cpp, ide_direct.cpp, ide_own.cpp, ide_pieces.cpp and
// ide_state.cpp.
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
    [[nodiscard]] bool take_over(const Ports& ports, u32 pci_function = 0, unsigned index = 0);

    const Ports& ports() const { return ports_; }
    void move_to(const Ports& ports) { ports_ = ports; }

    // The guest's accesses.
    u32 read_data(unsigned size);
    void write_data(u32 value, unsigned size);
    u8 read_task(CpuId cpu, ata::Register name);
    void write_task(CpuId cpu, ata::Register name, u8 value);
    u8 read_status(CpuId cpu, u16 port);
    void write_control(CpuId cpu, u8 value);
    u8 read_engine(unsigned offset) const;
    void write_engine(CpuId cpu, unsigned offset, u8 value);

    // The commonest of those, if no service need hear of them.
    bool answer_at_once(exits::PortAccess access, u64& rax);

    void carry_out(Request& request, Verdict verdict) override;
    void submit(OwnRequest& request) override;
    void poll() override;
    u64 reach() const override { return RegionTable::reach; }

    bool is_available() override;
    bool is_quiet() override;
    bool settle() override;
    void save(size_t moment) override;
    void restore(size_t moment) override;

private:
    // Programming Interface for Bus Master IDE Controller 1.0, section 2.
    static constexpr u8 engine_start = bit(0);
    static constexpr u8 engine_to_memory = bit(3);
    static constexpr u8 engine_active = bit(0); // These three are in its status.
    static constexpr u8 engine_error = bit(1);
    static constexpr u8 engine_interrupt = bit(2);

    static constexpr u32 devices_on_a_channel = 2;
    static constexpr size_t longest_piece = 128; // Sectors.

    enum class Phase : u8 {
        idle, // The devices may still be busy with a reset.
        running,
        direct,     // With a command that no service cares about.
        exchanging, // The guest is moving the data of a piece.

        // From here on the guest does not reach the device.
        lent,     // It is idle as far as the guest knows.
        awaiting, // A DMA command has come, and its table is not final until the engine starts.
        held,
    };

    // While the device works for the hypervisor, what the guest does to it waits here.
    struct Loan {
        OwnRequest* request = nullptr; // Null if there is no loan.
        std::span<u8> rest;
        Ticks deadline = 0;
        u8 status = 0; // This and the error are what the guest had left.
        u8 error = 0;
        bool is_issued = false;
        bool owes_reset = false;
        std::optional<u8> command;
        std::optional<Verdict> verdict;
    };

    struct Direct {
        u8 command = 0;
        size_t bytes_read = 0;
    };

    struct Pieces {
        bool is_on = false;
        u32 sectors_done = 0;
        Range memory;
        size_t position = 0; // Of the guest, in the buffer.
        Request request;
    };

    struct Saved {
        ata::TaskFile task;
        std::array<u8, engine_table.size> table;
        std::array<u8, devices_on_a_channel> multiples;
        u8 control;
        u8 engine;
        u8 status;
        u8 engine_status;
        bool has_command; // Which the device has yet to see.
        u8 command;
    };

    bool is_lent() const { return loan_.request != nullptr; }
    bool is_kept_back() const { return phase_ >= Phase::lent || is_lent(); }
    unsigned selected() const {
        return (task_.last(ata::device) & ata::second_device) != 0 ? 1 : 0;
    }
    u8 peek_status() const;
    u8 await_status() const;
    bool select(const ata::TaskFile& task) const;
    bool is_free(CpuId cpu);
    void catch_up(CpuId cpu, u8 status);
    void notice(CpuId cpu, u8 status);
    void end(CpuId cpu, bool succeeded);

    void take_command(CpuId cpu, u8 code);
    void take_engine_command(CpuId cpu, u8 value);
    void submit_with_table(CpuId cpu);
    bool start_unseen(u8 value);
    bool try_to_copy_table(std::optional<u64> size);
    bool copy_table(CpuId cpu, std::optional<u64> size);
    void stop_engine(u8 direction);
    void halt_engine() const;
    void start_engine(u8 direction) const;
    void start_engine_for_guest(CpuId cpu);
    void load(const ata::TaskFile& task, bool is_48_bit) const;
    void issue(const ata::TaskFile& task, u8 code, bool is_48_bit) const;
    void interrupt_guest(bool succeeded) const;

    // In ide_direct.cpp.
    bool take_direct(CpuId cpu, u8 code);
    void run_direct(CpuId cpu, u8 code);
    u32 read_direct(unsigned size);
    u8 notice_direct(u8 status);

    // In ide_own.cpp.
    void lend();
    void start_own(OwnRequest& request);
    bool issue_own() const;
    std::optional<bool> advance_own();
    void give_back();
    void note_results();
    void run_at_once(const ata::TaskFile& task, u8 code, u8 control) const;
    void reset_devices() const;

    // In ide_pieces.cpp.
    bool begin_pieces();
    void next_piece();
    void finish_piece(Verdict verdict);
    void exchange(u32& value, unsigned size, Op op);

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
    std::array<u8, devices_on_a_channel> multiples_{};

    ata::Kind kind_;
    u8 direction_ = 0; // That the command needs.
    Request request_;

    OwnRequest* waiting_ = nullptr; // The first of a list.
    Direct direct_;
    Loan loan_;
    Pieces pieces_;
    Ticks settle_by_ = never;
    bool has_reset_to_settle_ = false;
    RegionTable table_;
    std::array<u8, longest_piece * sector_size + sizeof(u32)> buffer_{};
    std::array<Saved, most_moments> saved_{};
};

} // namespace uw::disk
