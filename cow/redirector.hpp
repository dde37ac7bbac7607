// Stands between the guest and its disks. Writes go to the overlay while it has a layer, reads get
// what was written, and the scratch partition reads as zeros. Its user holds the lock of Disks.
#pragma once

#include "cow/memory_store.hpp"
#include "cow/overlay.hpp"
#include "hv/report/reporter.hpp"

#include <bitset>

namespace uw::cow {

class Redirector final : public disk::Redirector, disk::OwnRequest::Owner {
public:
    // What remains of a request.
    struct Task {
        disk::Request* request = nullptr; // One of these two is set.
        disk::OwnRequest* own = nullptr;
        size_t layers = most_checkpoints; // That a read sees.
        bool is_write = false;
        bool has_begun = false;
        bool has_failed = false;
        Place next{};
        u64 sectors = 0;
        Range region;
        const Range* more_regions = nullptr;
    };

    enum class Gate : u8 {
        open,
        closing, // The guest's new requests wait.
        shut,    // So does everything else, after its next step.
    };

    Redirector(disk::Disks& disks, Reporter& reporter, const Layout& layout, MemoryStore& memory,
               Overlay& overlay)
        : disks_(disks), reporter_(reporter), layout_(layout), memory_(memory), overlay_(overlay) {}

    // It also lets what found the store full try again.
    void set_gate(Gate gate);
    Gate gate() const { return gate_; }

    bool is_at_disk() const { return is_at_disk_; }
    bool is_amid_request() const;
    bool is_idle() const { return !is_at_disk_ && queue_.empty() && in_pieces_.none(); }

    // Of a device that has been written to.
    u64 sectors_of(u32 device) const { return sizes_[device]; }

    // As the oldest `layers` have it. The task is the redirector's until the request ends.
    void read(disk::OwnRequest& request, size_t layers, Task& task);

    disk::Verdict submitted(disk::Request& request) override;
    void ended(CpuId cpu, const disk::Request& request, bool succeeded) override;
    void poll() override;
    void read_as_guest(disk::OwnRequest& request) override;
    bool admit_dma(CpuId cpu, std::span<const Range> memory) override;

private:
    using Kind = disk::OwnRequest::Kind;
    using Sequel = void (Redirector::*)(Task&);

    bool is_forbidden(const disk::Request& request);
    bool may_run(const Task& task) const;
    void dequeue(const Task& task);
    disk::Verdict work(Task& task);
    std::optional<disk::Verdict> begin(Task& task);
    bool concerns(const Task& task) const;
    void end(Task& task, disk::Verdict verdict);

    // In transfers.cpp. Each of the first two moves a part of one block, or begins to.
    void read_some(Task& task);
    void write_some(Task& task);
    void deliver(Task& task);
    void complete_block(Task& task);
    void mark_block(Task& task);
    void note_size(Task& task);
    void go_to_disk(Task& task, Kind kind, Place place, std::span<u8> bytes, Sequel sequel);
    void own_request_ended(bool succeeded) override;
    static void move(Task& task, std::span<u8> bytes);

    disk::Disks& disks_;
    Reporter& reporter_;
    const Layout& layout_;
    MemoryStore& memory_;
    Overlay& overlay_;
    Gate gate_ = Gate::open;
    bool is_full_ = false;
    std::array<u64, disk::Disks::max_devices> sizes_{};

    std::array<Task, disk::Disks::max_requests> tasks_{}; // By slot.
    std::bitset<disk::Disks::max_requests> in_pieces_;
    Task service_task_;
    disk::OwnRequest* service_reads_ = nullptr; // That wait for that task.
    StaticVector<Task*, disk::Disks::max_requests + 2> queue_;

    // The part of a block that is being written.
    struct Piece {
        Overlay::Key key;
        Block block;
        Range sectors; // Within the block.
        u8 inherited;

        u8 mask() const { return low_bits(sectors.size) << sectors.start; }
    };

    // One task at a time is at the disk. It is null if the guest has given it up meanwhile.
    bool is_at_disk_ = false;
    Task* at_disk_ = nullptr;
    Sequel sequel_ = nullptr;
    disk::OwnRequest own_;
    Piece piece_{};
    std::array<u8, page_size> buffer_{};
};

} // namespace uw::cow
