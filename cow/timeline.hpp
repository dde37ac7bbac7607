// The stack of checkpoints, and the three operations on it. Each is a row of short steps, which the
// boot CPU takes with the guest paused and the link served in between. Once begun it runs to its
// end, whatever the host does.
//
// What they share is in timeline.cpp, and their steps are in checkpoint.cpp, rollback.cpp and
// commit.cpp.
#pragma once

#include "cow/bus_masters.hpp"
#include "cow/committer.hpp"
#include "cow/snapshot.hpp"

namespace uw::cow {

class Timeline final : Room::Listener {
public:
    struct Checkpoint {
        u64 number = 0;
        Ticks taken = 0;
        bool has_network = false;
        PciGuard::Set withheld;
        Snapshot snapshot;
    };

    // Of the latest operation.
    struct Result {
        Outcome outcome = Outcome::done;
        u64 number = 0;
        u64 depth = 0;
        u64 pages = 0;
        u64 sectors = 0;
        Ticks ticks = 0;
    };

    explicit Timeline(Hypervisor& hypervisor);

    // False if memory ran out.
    [[nodiscard]] bool prepare();

    // Each gives `busy` if the operation has begun.
    Outcome begin(const orders::Checkpoint& wanted);
    Outcome begin(const orders::Rollback& wanted);
    Outcome begin(const orders::Commit& wanted);
    bool is_working() const { return step_ != nullptr; }
    const Result& result() const { return result_; }

    // On the boot CPU. Returns when to call again.
    Ticks advance();

    // These two are for any CPU.
    bool withhold_reset(CpuId cpu);
    void drop_image();

    // The guest has reset the machine, and no checkpoint is left to go back to.
    bool is_reset_due() const { return is_reset_owed_ && depth() == 0 && !is_working(); }

    size_t depth() const { return memory.depth(); }
    std::span<const Checkpoint> open() const { return std::span{checkpoints_}.first(depth()); }
    bool is_image() const { return depth() != overlay.depth(); }
    orders::Impasse impasse() const { return impasse_; }
    const PciGuard::Set& masters_in_the_way() const { return in_the_way_; }

    Room room;
    const Layout layout;
    MemoryStore memory;
    Overlay overlay;
    Redirector redirector;

private:
    using Gate = Redirector::Gate;
    using Impasse = orders::Impasse;

    // False if it must wait, and be taken again.
    using Step = bool (Timeline::*)();
    using Test = bool (Timeline::*)();

    // All three start by pausing the guest, at a moment that passes a test.
    Outcome start(Gate gate, Test test, Step first);
    bool stop_guest();
    bool test_moment();
    bool finish(Outcome outcome);
    bool go_to(Step step);

    // As much of a long task as makes one step. False once `one` is.
    template <class One>
    static bool repeat(One one) {
        constexpr unsigned pages_a_step = 64;
        for (unsigned count = 0; count < pages_a_step; ++count) {
            if (!one()) {
                return false;
            }
        }
        return true;
    }

    bool is_quiet();
    bool take_checkpoint();
    Outcome prepare_interval(Checkpoint& checkpoint);

    bool silence_devices();
    bool start_cpus();
    bool settle_disks();
    bool restore_memory();
    bool restore_machine();

    bool are_disks_free();
    bool begin_commit();
    bool await_disks();
    bool empty_layers();
    bool end_checkpoint();

    // In an impasse the guest waits for a rollback or a commit.
    void ran_full(CpuId cpu) override;
    void reach_impasse(CpuId cpu, Impasse impasse);
    void leave_impasse(std::string_view cause);

    Outcome check_newest(u64 number) const;
    Checkpoint& newest() { return checkpoints_[depth() - 1]; }
    void note_newest();
    template <class Event>
    void report(Event event) {
        event.number = result_.number;
        event.depth = result_.depth = depth();
        event.pages = result_.pages;
        event.sectors = result_.sectors;
        event.ticks = result_.ticks = now() - stopped_at_;
        hypervisor_.reporter.emit(boot_cpu, event);
    }
    BusMasters judge_masters(bool keep_network, bool switch_off) const;
    void set_gate(Gate gate);

    Hypervisor& hypervisor_;
    Committer committer_;
    std::array<Checkpoint, most_checkpoints> checkpoints_;
    u64 last_number_ = 0;
    std::atomic<orders::Impasse> impasse_{orders::Impasse::none};
    std::atomic<bool> is_reset_owed_{false};
    PciGuard::Set in_the_way_;

    Step step_ = nullptr;
    Step first_step_ = nullptr;
    Test test_ = nullptr;
    Ticks step_due_ = 0;
    Ticks give_up_at_ = 0;
    Ticks stopped_at_ = 0;
    orders::Checkpoint wanted_;
    std::atomic<bool> is_image_unwanted_{false};
    bool ends_after_rollback_ = false;
    Result result_;
    Result rolled_back_; // What a rollback that ends its checkpoint answers.
};

} // namespace uw::cow
