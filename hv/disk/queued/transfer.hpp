// A guest's command, from when a mediator takes it until the guest can see its end. All controllers
// with queues share one supply of these, and a command that finds none waits where the guest put
// it.
#pragma once

#include "hv/disk/disks.hpp"
#include "hv/memory/guest_memory.hpp"
#include "hv/report/reporter.hpp"

#include <bit>
#include <numeric>

namespace uw::disk {

// The only memory of the hypervisor's that a controller reads or writes.
class DmaArea {
public:
    explicit DmaArea(std::span<u8> pages = {}) : all_(pages), rest_(pages) {}

    // The area was measured for all who take from it.
    std::span<u8> take(u64 pages) {
        return std::exchange(rest_, rest_.subspan(pages * page_size)).first(pages * page_size);
    }
    Range range() const { return {address_of(all_.data()), all_.size()}; }

private:
    std::span<u8> all_;
    std::span<u8> rest_;
};

struct Transfer {
    static constexpr size_t max_regions = 512;
    static constexpr u64 table_pages = 3;

    enum class Stage : u8 {
        held,      // By a client.
        ready,     // For the device.
        answer,    // Its outcome is known, and only the interrupt is wanted of the device.
        at_device, // Either of the two before.
        piece_due, // These two take turns for a blank write that is served in pieces.
        piece_held,
        step_due, // A discard is a row of requests, each of which is passed on as an errand.
        step_sent,
        step_over,
        count,
    };

    // What is particular to each command.
    struct Notes {
        u16 queue = 0;  // Or the slot.
        u16 status = 0; // This and the result are for an answer, in the controller's own terms.
        u32 result = 0;
        bool is_answered = false;
        bool has_failed = false;
        bool needs_admission = false; // The device may write its regions, yet it is no read.
        bool is_discard = false;      // Its regions are the sectors that remain.
        bool is_orphan = false;       // The guest has given it up, but the device has not.
        u8 more_devices = 0;          // That it concerns too. Each gets a request in turn.
        u32 sectors_done = 0;         // In pieces.
    };

    // Adds a region of guest RAM. False if it is none, or one too many.
    [[nodiscard]] bool add(const GuestMemory& memory, Range region) {
        if (!bank.contains(region)) {
            bank = memory.bank_of({region.start});
        }
        return bank.contains(region) && regions.push_back(region);
    }

    // Adds sectors to discard.
    [[nodiscard]] bool add_extent(Range sectors) {
        if (Range* last = regions.end(); !regions.empty() && (--last)->end() == sectors.start) {
            last->size += sectors.size;
            return true;
        }
        return sectors.size == 0 || regions.push_back(sectors);
    }

    std::span<const Range> memory() const { return {regions.begin(), regions.size()}; }
    u64 bytes() const {
        return std::accumulate(regions.begin(), regions.end(), u64{0},
                               [](u64 sum, Range region) { return sum + region.size; });
    }

    u8 index = 0;
    Stage stage = Stage::held;
    Notes notes;
    Request request;
    Request piece;
    std::array<u32, 16> command{}; // The private copy.
    std::span<u8> table;           // For the descriptors that the device follows.
    Range bank;                    // Of the latest region.
    StaticVector<Range, max_regions> regions;
};

class Transfers {
public:
    static constexpr size_t count = 64;
    static constexpr u64 dma_pages = count * Transfer::table_pages;
    static constexpr size_t piece_pages = 16;

    using Set = u64; // By index.

    Transfers(Disks& disks, DmaArea& area) : first_slot_(disks.take_slots(count)) {
        for (u8 index = 0; Transfer & each : all_) {
            each.index = index++;
            each.table = area.take(Transfer::table_pages);
        }
        zeros_.fill({address_of(zero_page_.data()), page_size});
    }

    // Null if all are taken.
    Transfer* take() {
        if (free_ == 0) {
            return nullptr;
        }
        Transfer& transfer = first_of(std::exchange(free_, free_ & (free_ - 1)));
        transfer.notes = {};
        transfer.request = {};
        transfer.request.slot = first_slot_ + transfer.index;
        transfer.regions.clear();
        return &transfer;
    }
    void give_back(const Transfer& transfer) { free_ |= bit(transfer.index); }

    Transfer& operator[](size_t index) { return all_[index]; }
    Transfer& first_of(Set set) { return all_[std::countr_zero(set)]; }
    Transfer& of(const Request& request) { return all_[request.slot - first_slot_]; }

    template <class Visit>
    void for_each(Set set, Visit visit) {
        for (; set != 0; set &= set - 1) {
            visit(first_of(set));
        }
    }

    // The memory of a blank write's pieces.
    std::span<const Range> zeros() const { return zeros_; }

private:
    size_t first_slot_;
    Set free_ = ~Set{0};
    std::array<Transfer, count> all_;
    std::array<Range, piece_pages> zeros_;
    std::array<u8, page_size> zero_page_{};
};

// What every mediator works with.
struct Surroundings {
    Disks& disks;
    Reporter& reporter;
    const Clock& clock;
    GuestMemory& memory;
    Transfers& transfers;
    CpuId (*this_cpu)();
};

} // namespace uw::disk
