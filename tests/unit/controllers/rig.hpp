// A mediator between a model of its controller and a driver that looks only when it is interrupted.
// Every DMA of the model is checked against what the mediator has told the last stage.
#pragma once

#include "hv/disk/queued/mediator.hpp"
#include "tests/unit/hv/machine.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw::model {

using Bytes = std::vector<u8>;

inline constexpr u64 disk_size = 8 * mib;

inline std::span<u8> bytes_at(Range range) {
    return {pointer_to<u8>(range.start), range.size};
}

class Rig : public disk::Hardware, public disk::Redirector, public disk::OwnRequest::Owner {
public:
    enum class Ask : u8 { read, write, flush, discard, unknown };

    struct Ended {
        disk::Op op;
        u64 sector;
        u32 sectors;
        bool succeeded;

        bool operator==(const Ended&) const = default;
    };

    // With `haste`, a timeout passes after that many times fewer readings of the clock.
    explicit Rig(u64 haste) : clock(10'000'000'000 / haste, now()) {
        alarm = never;
        std::ranges::generate(medium,
                              [at = u64{0}]() mutable { return at++ * golden_ratio >> 56; });
        disks.redirect_by(*this);
    }
    virtual ~Rig() = default;

    // The guest's driver. `issue` gives the key of its outcome, and a discard's ranges are sectors.
    virtual void start() = 0;
    virtual int issue(Ask ask, u64 sector, const std::vector<Range>& memory) = 0;
    virtual void reset() = 0;
    virtual void remember() = 0;
    virtual void recall() = 0;

    virtual disk::Controller& controller() = 0;
    virtual disk::Mediator& mediator() = 0;

    // Each is false if there was nothing to do.
    virtual bool step_device() = 0;
    virtual bool take_interrupts() = 0;
    virtual void drop_interrupts() = 0;

    // Until nothing more happens.
    void run(unsigned most_polls = 200) {
        for (unsigned idle = 0; idle < most_polls;) {
            if (step_device() || (!is_paused && take_interrupts())) {
                idle = 0;
            } else if (alarm == never) {
                return;
            } else {
                while (now() < alarm) {
                }
                alarm = never;
                disks.look();
                ++idle;
            }
        }
    }

    std::optional<bool> outcome_of(int key) {
        run();
        return outcomes.contains(key) ? std::optional{outcomes.extract(key).mapped()}
                                      : std::nullopt;
    }

    void release_all(disk::Verdict given) {
        while (!held.empty()) {
            disk::Request& request = *held.front();
            held.pop_front();
            note(request, given);
            disks.release(request, given);
        }
    }

    void checkpoint() {
        ASSERT_TRUE(mediator().is_quiet());
        mediator().save(1);
        remember();
        const auto low = bytes_at({ram.start, 4 * mib});
        kept_ram_.assign(low.begin(), low.end());
    }

    void roll_back() {
        while (!mediator().settle()) {
            step_device();
        }
        drop_interrupts();
        std::ranges::copy(kept_ram_, pointer_to<u8>(ram.start));
        outcomes.clear();
        recall();
        mediator().restore(1);
    }

    std::optional<bool> do_own(disk::OwnRequest::Kind kind, u64 sector, std::span<u8> buffer) {
        own = {kind, 0, sector, buffer, this};
        own_outcome.reset();
        disks.submit(own);
        for (unsigned round = 0; round < 100 && !own_outcome; ++round) {
            run();
        }
        return own_outcome;
    }

    // For the model.
    std::span<u8> dma(Range range, bool writes) {
        const bool is_guests = machine.memory.is_ram(range);
        if (!is_guests && !area.range().contains(range)) {
            ADD_FAILURE() << "DMA at " << range.start;
            std::abort();
        }
        for (u64 at = range.start & -page_size; writes && is_guests && at < range.end();
             at += page_size) {
            EXPECT_TRUE(admitted.contains(at)) << at;
        }
        return bytes_at(range);
    }

    bool is_present() const override { return is_on_bus; }
    bool watch(Physical page) override { return can_watch && watched.insert(page.value).second; }
    void unwatch(Physical page) override { EXPECT_EQ(watched.erase(page.value), 1U); }

    disk::Verdict submitted(disk::Request& request) override {
        if (request.is_piece) {
            pieces.push_back({request.sector, request.sectors});
            return disk::Verdict::complete;
        }
        if (verdict == disk::Verdict::hold) {
            held.push_back(&request);
        }
        request.sector += request.sectors != 0 ? displacement : 0;
        note(request, verdict);
        return verdict;
    }
    void ended(CpuId, const disk::Request& request, bool succeeded) override {
        std::erase(held, &request);
        story.push_back({request.op, request.sector, request.sectors, succeeded});
    }
    void read_as_guest(disk::OwnRequest&) override {}
    bool admit_dma(CpuId, std::span<const Range> memory) override {
        for (const Range region : has_room ? memory : std::span<const Range>{}) {
            for (u64 at = region.start & -page_size; at < region.end(); at += page_size) {
                admitted.insert(at);
            }
        }
        return has_room;
    }
    void own_request_ended(bool succeeded) override { own_outcome = succeeded; }

    size_t alerts() {
        link.reporter.drain();
        const std::string_view sent{reinterpret_cast<const char*>(link.sent.data()),
                                    link.sent.size()};
        size_t count = 0;
        for (size_t at = 0; (at = sent.find("was refused", at + 1)) != sent.npos;) {
            ++count;
        }
        return count;
    }

    static inline Ticks alarm = never;

    Machine machine;
    QuietLink link;
    Clock clock;
    disk::Disks disks{[](Ticks time) { alarm = std::min(alarm, time); }};
    disk::DmaArea area{machine.pool.take_pages(300)};
    disk::Transfers transfers{disks, area};
    disk::Surroundings around{disks,          link.reporter, clock,
                              machine.memory, transfers,     [] {
                                  return CpuId{0}; }};
    std::mt19937_64 random;

    Bytes medium = Bytes(disk_size);
    bool is_on_bus = true;
    bool is_hung = false; // Until it is reset.
    bool is_paused = false;
    bool can_watch = true;
    bool has_room = true;
    unsigned interrupts_raised = 0;
    std::set<u64> watched;
    std::set<u64> admitted;
    std::map<int, bool> outcomes;

    disk::Verdict verdict = disk::Verdict::pass;
    u64 displacement = 0;
    std::deque<disk::Request*> held;
    std::vector<Ended> story;
    std::vector<std::pair<u64, u32>> pieces;
    disk::OwnRequest own;
    std::optional<bool> own_outcome;

private:
    void note(const disk::Request& request, disk::Verdict given) {
        if (given == disk::Verdict::pass && request.op == disk::Op::read) {
            admit_dma(0, request.memory);
        }
    }

    Bytes kept_ram_;
};

} // namespace uw::model
