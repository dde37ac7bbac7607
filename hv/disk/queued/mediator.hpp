// What the mediators of AHCI and NVMe have in common: the way of a transfer through the clients,
// the hypervisor's own work at the device, and coming to rest.
//
// The guest's queues are not the device's. Only the device can interrupt the guest, so each command
// ends with a real one: itself, or one that does nothing. Clients call `carry_out` and `submit`
// with their own locks held, so those two never end a request.
//
// Its functions are in mediator.cpp and errands.cpp.
#pragma once

#include "hv/disk/queued/controller.hpp"
#include "hv/disk/queued/transfer.hpp"

namespace uw::disk {

class QueuedMediator : public Mediator {
public:
    static constexpr u64 dma_pages = 1;

    void carry_out(Request& request, Verdict verdict) final;
    void submit(OwnRequest& request) final;
    void poll() final;
    bool is_available() final { return !has_seen_write_ || hardware_.is_present(); }
    bool is_quiet() final;
    bool settle() final;

protected:
    using Stage = Transfer::Stage;

    struct Unit {
        u32 device = 0;
        unsigned shift = 0; // From its blocks to sectors.
        u64 sectors = 0;
    };

    // A command that the guest hears nothing of. Its data is in `errand_page`.
    struct Errand {
        enum class Kind : u8 { read, write, flush, discard };

        Kind kind;
        size_t unit;
        u64 block;
        u32 blocks;
    };

    // What one sector of ATA's ranges can name, in whole pages.
    static constexpr u32 longest_discard = 64 * 0xffff;

    QueuedMediator(const Surroundings& surroundings, Hardware& hardware, DmaArea& area);
    ~QueuedMediator() = default;

    // A poll does these in turn: learn what the device has done, take the guest's new commands, and
    // give the device what is ready or to be answered.
    virtual void reap() = 0;
    virtual void fetch() = 0;
    virtual void dispatch() = 0;
    virtual bool wants_poll() const = 0;

    // Works towards a device that can take one.
    virtual bool prepare_for_errand() = 0;
    virtual void start(const Errand& errand) = 0;

    // Makes the device drop its commands. `device_stopped` follows, unless it is dead.
    virtual void reset_device() = 0;

    // The guest's commands have been given up.
    virtual void abandoned() = 0;

    // Null if there is none to be had.
    Transfer* take();

    // One of these four comes next. A request needs its `op`, `command` and place set.
    void ask_clients(Transfer& transfer, size_t unit);
    void ask_to_discard(Transfer& transfer, size_t unit);
    void pass(Transfer& transfer) { move(transfer, Stage::ready); }
    void answer(Transfer& transfer, bool succeeded);

    // False if a checkpoint has no room for what the device would overwrite.
    bool admit(const Transfer& transfer) const;
    void move(Transfer& transfer, Stage stage);
    void tell_clients(Transfer& transfer, bool succeeded) const;
    void give_back(Transfer& transfer);
    void abandon();

    void errand_ended(bool succeeded);
    void device_stopped();
    void resume();
    void schedule();
    void note_progress() { pause_ = 0; }

    // As a device would. The last two work within a transfer's regions.
    bool write_memory(Physical address, std::span<const u8> bytes) const;
    bool read_data(const Transfer& transfer, u64 offset, std::span<u8> out) const;
    bool write_data(const Transfer& transfer, u64 offset, std::span<const u8> bytes) const;

    void refuse_memory(u64 address) const;

    size_t unit_of(u32 device) const { return device - units_[0].device; }
    Transfers::Set in(Stage stage) const { return stages_[static_cast<size_t>(stage)]; }
    Transfers::Set mine() const { return mine_; }
    bool has_errand() const { return own_ != nullptr || step_ != nullptr || is_errand_out_; }
    bool is_settling() const { return settle_by_ != never; }
    std::span<u8> errand_page() const { return page_; }

    const Surroundings around_;
    Hardware& hardware_;
    StaticVector<Unit, Disks::max_devices> units_;

private:
    void decide(Transfer& transfer, Verdict verdict);
    void submit_request(Transfer& transfer);
    void submit_piece(Transfer& transfer);
    void finish_piece(Transfer& transfer, bool succeeded);
    void conclude(Transfer& transfer, bool succeeded);
    void finish_step(Transfer& transfer);

    // In errands.cpp.
    void run_errands();
    void choose_errand();
    void start_own();
    void finish_errand(bool succeeded);
    Range own_sectors() const;

    Transfers::Set mine_ = 0;
    std::array<Transfers::Set, static_cast<size_t>(Stage::count)> stages_{};
    bool is_abandoning_ = false;
    bool has_seen_write_ = false;
    Ticks pause_ = 0; // Between polls.
    Ticks settle_by_ = never;
    bool has_reset_to_settle_ = false;

    // One errand at a time serves one of the first two.
    OwnRequest* own_ = nullptr;
    Transfer* step_ = nullptr;
    OwnRequest* waiting_ = nullptr; // The first of a list.
    u64 own_done_ = 0;              // Sectors.
    bool is_errand_out_ = false;
    std::optional<bool> errand_outcome_;
    Ticks errand_deadline_ = never;
    std::span<u8> page_;
};

} // namespace uw::disk
