// Mediates one AHCI port. The registers that hold addresses or tell of commands are emulated, and
// those of the link are the real ones. A command keeps its slot, but runs from a private table.
//
// An interrupt goes straight to the guest, which then reads the port's registers. That is when it
// is found out what has ended.
//
// Its functions are in port.cpp, commands.cpp, progress.cpp and loans.cpp.
#pragma once

#include "hv/disk/ahci/engine.hpp"
#include "hv/disk/queued/mediator.hpp"

namespace uw::disk::ahci {

class Port final : public QueuedMediator {
public:
    static constexpr u64 dma_pages = QueuedMediator::dma_pages + Engine::dma_pages;

    // It takes the registers as the firmware has left them, and changes nothing yet.
    Port(const Surroundings& surroundings, Hardware& hardware, DmaArea& area, UwDisk place);

    u32 read(u32 offset);
    void write(u32 offset, u32 value);
    bool is_interrupting() const { return (guest_.interrupts & guest_.enabled) != 0; }

    // The whole controller is being reset, or may have been.
    void reset();
    void reconfigured();

    u64 reach() const override { return reach_; }
    void save(size_t moment) override;
    void restore(size_t moment) override;

private:
    // The port as the guest knows it.
    struct Guest {
        u64 list = 0;
        u64 frames = 0;
        u32 interrupts = 0;
        u32 enabled = 0;
        u32 command = 0; // Only the bits that start the list and the frames.
        u32 active = 0;
        u32 issued = 0;
        u32 task_file = 0;
        bool is_task_file_real = true;
        bool is_halted = false; // By an error, until it stops the port.
        u8 current_slot = 0;
        std::optional<u8> refused_tag; // For the log of queued errors, which the drive lacks.
    };

    struct Saved {
        Guest guest;
        u32 host_control = 0;
        u32 settings = 0;
        u32 link_control = 0;
        bool had_link = false;
    };

    // The private copy of a command.
    struct Command {
        Frame frame;
        std::array<u8, 16> packet{};
        u16 flags = 0;
        bool is_queued = false;
        bool is_48_bit = false;
        bool is_pio = false;
        bool is_unknown = false; // It may change the drive's size, or that of its blocks.
        std::array<u8, 22> unused{};
    };

    // What the real port is doing. It is lent to the hypervisor for the last two.
    enum class Work : u8 { none, queued, single, answering, errand, identifying };

    void reap() override;
    void fetch() override;
    void dispatch() override;
    bool wants_poll() const override;
    bool prepare_for_errand() override;
    void start(const Errand& errand) override;
    void reset_device() override { engine_.reset(); }
    void abandoned() override { taken_ = unqueued_ = 0; }

    u32 read_command();
    void write_command(u32 value);
    void write_link_control(u32 value);
    void stop();
    bool is_lent() const { return work_ >= Work::errand; }
    void gather_interrupts(u32 real);
    void enable_interrupts();
    static Command command_of(const Transfer& transfer) {
        return std::bit_cast<Command>(transfer.command);
    }

    // In commands.cpp.
    bool fetch_one(u32 slot);
    static std::optional<Op> classify(Command& command);
    void take_transfer(Transfer& transfer, const Header& header, Op op);
    void take_extents(Transfer& transfer);
    bool take_regions(Transfer& transfer, const Header& header, std::optional<u64> size);
    bool follow_regions(Transfer& transfer, const Header& header, std::optional<u64> size) const;
    bool answer_for_log(Transfer& transfer);

    // In progress.cpp.
    void send(Transfer& transfer);
    void send_answers();
    void finish_commands(u32 busy, u32 real);
    void finish_answers();
    void finish(Transfer& transfer, u32 bytes_moved);
    void halt(const Transfer& failed);
    void follow_stop();
    void pass_on_frames();
    void receive(Range place, const void* frame);

    // In loans.cpp.
    bool wake();
    bool learn_identity();
    void run_own(Work work, const Frame& frame, u16 flags, u64 size);
    void finish_loan(bool succeeded);
    void end_loan();

    Engine engine_;
    const u64 reach_;
    const u32 slots_; // That the controller has.
    Guest guest_;
    u32 taken_ = 0; // The slots that have a transfer.
    u32 unqueued_ = 0;
    Work work_ = Work::none;
    u32 really_enabled_;
    bool is_identity_known_ = false;
    bool is_identity_wanted_ = false;
    bool is_drive_stuck_ = false; // In the middle of a reset, or after a queued command's error.
    bool owes_interrupt_ = false;
    Ticks stop_by_ = never;
    Ticks reset_at_ = never;
    std::array<Saved, most_moments> saved_{};
};

} // namespace uw::disk::ahci
