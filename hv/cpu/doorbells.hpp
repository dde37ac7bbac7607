// How CPUs ask things of each other.
//
// A request is a bit that its CPU looks at before each entry. To make a running guest exit, the
// asker sends an NMI. Each side first announces its own part and then looks at the other's, in
// sequentially consistent order, so that at least one of them notices the other.
//
// Every CPU also exits on its own timer. So a guest that breaks the delivery of NMIs, say by
// switching off an APIC, can delay a wait here, but cannot make it endless.
#pragma once

#include "hv/base/spinlock.hpp"
#include "hv/memory/second_level.hpp"

namespace uw {

enum class Request : u32 {
    invalidate = 1,
    stand_still = 2,
    serve_link = 4,
    errand = 8,
    hold = 16,        // The guest may be paused.
    reconfigure = 32, // A service was turned on or off, or wants other exits.
};

class alignas(64) Doorbell {
public:
    enum class Presence : u8 {
        guest,
        halted, // In the guest, but it will exit before it runs anything.
        unstarted,
        still, // Waiting for the world to move again.
        host,
    };

    void announce(Presence presence) { presence_.store(presence); }
    void announce_exit() { presence_.store(Presence::host, std::memory_order_release); }

    bool is_unstarted() const { return presence_ == Presence::unstarted; }

    void post(Request request) { requests_.fetch_or(static_cast<u32>(request)); }
    bool any_posted() const { return requests_.load() != 0; }
    bool is_posted(Request request) const { return (requests_ & static_cast<u32>(request)) != 0; }

    bool take(Request request) {
        return is_posted(request) &&
               (requests_.fetch_and(~static_cast<u32>(request)) & static_cast<u32>(request)) != 0;
    }

    // Called for each NMI: was it a ring? NMIs are all alike, so it does not matter whether this
    // one or the next came from the guest.
    bool claim_nmi() { return ring_.exchange(Ring::none) != Ring::none; }

    // Called now and then, so that a ring that never arrived does not block later ones.
    void forget_lost_ring() {
        Ring seen = Ring::overdue;
        if (!ring_.compare_exchange_strong(seen, Ring::none) && seen == Ring::sent) {
            ring_.compare_exchange_strong(seen, Ring::overdue);
        }
    }

private:
    friend class Doorbells;
    enum class Ring : u8 { none, sent, overdue };

    std::atomic<u32> requests_{0};
    std::atomic<Presence> presence_{Presence::unstarted};
    std::atomic<Ring> ring_{Ring::none};
};

class Doorbells final : public Invalidator {
public:
    using SendNmi = void (*)(CpuId target);

    Doorbells(std::span<Doorbell> bells, SendNmi send_nmi) : bells_(bells), send_nmi_(send_nmi) {}

    Doorbell& operator[](CpuId cpu) { return bells_[cpu]; }

    // Makes the CPU's current or next entry return, with no request.
    void ring(CpuId cpu);

    // These two wait for no lock on the other CPUs, so the caller may hold any.
    void invalidate_all_cpus() override;

    // On return, no CPU runs another guest instruction before it has taken the request.
    void ask_all_cpus(Request request);

    // Runs `work` while every other CPU stands between two exits, holding no lock, or is not yet
    // started. The caller must hold no lock either.
    template <class Work>
    void stop_the_world(CpuId self, Work work) {
        stop_others(self);
        work();
        world_stopped_ = false;
    }

    // What a CPU does on Request::stand_still.
    void stand_still(CpuId self);

    // Has `target` run `work` between two exits, and waits for that. False if that CPU is
    // unstarted. Only the boot CPU sends errands, and it must hold no lock.
    template <class Work>
    [[nodiscard]] bool run_on(CpuId target, Work work) {
        return send_errand(target, {[](void* each) { (*static_cast<Work*>(each))(); }, &work});
    }

    // What a CPU does on Request::errand.
    void run_errand();

    // For a panic: the others stop for good if they can, and nothing waits for them.
    void abandon_the_world();

private:
    struct Errand {
        void (*call)(void* work);
        void* work;
    };

    void summon(CpuId cpu, Request request);
    void wait_until_out_of_guest(Request request) const;
    bool send_errand(CpuId target, const Errand& errand);
    void stop_others(CpuId self);

    std::span<Doorbell> bells_;
    SendNmi send_nmi_;
    std::atomic<const Errand*> errand_{nullptr};
    std::atomic<bool> world_stopped_{false};
    std::atomic<bool> abandoned_{false};
};

} // namespace uw
