// Mediates one NVMe controller. The guest's registers and queues are emulated, and each of its
// completion queues has a real pair behind it that raises the same interrupt.
//
// An interrupt goes straight to the guest, which then reads its completion queue. So the page that
// the next entry will be in is watched for as long as a command is outstanding, and that read is
// when the entry gets there.
//
// Its functions are in nvme.cpp, queues.cpp, io_commands.cpp, admin_commands.cpp and survey.cpp.
#pragma once

#include "hv/disk/nvme/device.hpp"
#include "hv/disk/queued/mediator.hpp"

namespace uw::disk::nvme {

class Nvme final : public QueuedMediator, public Controller {
public:
    static constexpr u64 dma_pages = QueuedMediator::dma_pages + Device::dma_pages + 1;
    static constexpr u16 max_vectors = 64;

    Nvme(const Surroundings& surroundings, Hardware& hardware, DmaArea& area);

    // Resets the controller, finds its namespaces, and leaves it disabled. False if it is not to be
    // mediated. `size` is that of its registers.
    [[nodiscard]] bool take_over(u32 pci_function, u64 size);

    u32 read(u32 offset) override;
    void write(u32 offset, u32 value) override;
    void before_access(Physical page) override;
    void reconfigured() override;

    u64 reach() const override { return ~u64{0}; }
    void save(size_t moment) override;
    void restore(size_t moment) override;

private:
    // A guest's queue has the number of its pair, and the last pair is the hypervisor's.
    static constexpr size_t max_queues = Device::max_pairs - 1;
    static constexpr u16 admin_queue = Device::admin_pair;
    static constexpr u64 most_entries = 4096;
    static constexpr unsigned largest_transfer_shift = 8; // From pages.

    // Other commands have the index of their transfer.
    static constexpr u16 errand_id = Transfers::count;
    static constexpr u16 reminder_id = errand_id + 1;

    struct Ring {
        u64 address = 0;
        u16 size = 0; // Zero if there is no such queue.
        u16 head = 0;
        u16 tail = 0;

        u16 after(u16 index) const { return index + 1 != size ? index + 1 : 0; }
        u16 count_from(u16 index) const { return tail - index + (tail < index ? size : 0); }
    };

    struct Submissions : Ring {
        u16 completions = 0;
    };

    struct Completions : Ring {
        bool phase = true;
        Interrupt interrupt;
    };

    struct Taken {
        u16 queue;
        Command command;
    };

    // The controller as the guest knows it.
    struct Guest {
        u32 admin_sizes = 0;
        u64 admin_submissions = 0;
        u64 admin_completions = 0;
        u32 configuration = 0;
        u32 status = 0;
        u32 masked = 0;
        u8 events_awaited = 0;
        u32 backlog = 0; // The submission queues that are not empty.
        std::array<Submissions, max_queues> submissions{};
        std::array<Completions, max_queues> completions{};
        StaticVector<Taken, Transfers::count> unfinished; // At a checkpoint. They come first.
    };

    // Of a completion queue.
    struct Outstanding {
        u16 commands = 0;
        Physical page; // That is watched for them.
    };

    struct Namespace {
        u32 id;
        u8 format;
    };

    void reap() override;
    void fetch() override;
    void dispatch() override;
    bool wants_poll() const override;
    bool prepare_for_errand() override;
    void start(const Errand& errand) override;
    void reset_device() override { device_.reset(); }
    void abandoned() override;

    u16 own_pair() const { return device_.pairs() - 1; }
    u16 queues() const { return own_pair(); } // With the admin queue.
    u32 read_status();
    void configure(u32 value);
    void enable();
    void disable();
    void follow_guest();

    // In queues.cpp.
    void ring(u32 doorbell, u16 index);
    bool fetch_one(u16 queue);
    void accept(Transfer& transfer, u16 queue, const Command& command);
    void send(Transfer& transfer, u16 pair);
    Command idle_command(u16 pair) const;
    void reap(u16 pair);
    void finish(Transfer& transfer, Completion completion);
    void post(u16 queue, Completion completion);
    void watch(u16 queue, u16 entry);
    void reply(Transfer& transfer, Status status, u32 result = 0);
    static Command command_of(const Transfer& transfer) {
        return std::bit_cast<Command>(transfer.command);
    }

    // In io_commands.cpp.
    void take_io(Transfer& transfer, const Command& command);
    void take_extents(Transfer& transfer, const Command& command, size_t unit);
    bool take_pages(Transfer& transfer, const Command& command, u64 size);
    bool follow_pages(Transfer& transfer, const Command& command, u64 size) const;
    size_t unit_named(u32 name_space) const; // Past the last if there is none.

    // In admin_commands.cpp.
    bool must_wait(const Command& command);
    void take_admin(Transfer& transfer, const Command& command);
    void take_feature(Transfer& transfer, const Command& command);
    void take_harmless(Transfer& transfer, const Command& command, u64 size);
    void take_other(Transfer& transfer, const Command& command, u64 size);
    bool keeps_format(const Command& command) const;
    Status create_queue(const Command& command);
    Status delete_queue(const Command& command);
    void amend_identity(const Transfer& transfer) const;

    // In survey.cpp.
    template <class Done>
    bool await(Done done);
    bool identify(u32 subject, u32 name_space);
    bool find_namespaces();
    bool describe(u32 name_space);

    Device device_;
    const u64 sink_;                                         // A page for data that nobody wants.
    StaticVector<Namespace, Disks::max_devices> namespaces_; // By unit.
    Guest guest_;
    std::array<Outstanding, max_queues> outstanding_{};
    u32 unwatched_ = 0;     // Queues whose page could not be watched.
    u32 reminders_due_ = 0; // Queues that are owed an interrupt.
    u32 reminders_out_ = 0;
    u16 next_queue_ = 0;
    std::array<Guest, most_moments> saved_{};
};

} // namespace uw::disk::nvme
