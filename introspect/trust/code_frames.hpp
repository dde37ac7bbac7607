// The frames that a fence may have admitted, with their hashes. Each is watched: before it changes,
// every fence forgets all that it has admitted.
#pragma once

#include "hv/disk/request.hpp"
#include "hv/memory/guest_memory.hpp"
#include "introspect/trust/manifest.hpp"

namespace uw::trust {

Digest hash_frame(Physical frame);

class CodeFrames final : PageWatcher, public disk::Client {
public:
    class Observer {
    public:
        // It is called with no lock of ours held.
        virtual void guest_writes_code(CpuId cpu) = 0;

    protected:
        ~Observer() = default;
    };

    CodeFrames(const GuestMemory& memory, PageWatches& watches, Observer& observer)
        : memory_(memory), watches_(watches), observer_(observer) {}

    [[nodiscard]] bool start();

    // These fail for a frame that is not RAM, or if the pool ran out.
    bool watch(Physical frame);

    struct Hashed {
        Digest digest;
        bool took_long; // It was not known.
    };
    std::optional<Hashed> digest_of(Physical frame);

    // DMA passes no watch.
    disk::Verdict submitted(disk::Request& request) override;
    void ended(CpuId, const disk::Request&, bool) override {}

private:
    enum class State : u8 { unused, stale, watched, hashed };

    struct Frame {
        Physical address;
        State state = State::unused;
        Digest digest{};
    };

    static constexpr unsigned slot_bits = 13;
    static constexpr size_t capacity = bit(slot_bits) / 4 * 3;

    Verdict before_access(CpuId cpu, Physical address, Access, Origin origin) override;
    void after_write(CpuId, Physical page) override { drop(page); }

    Frame& slot_of(Physical frame);
    Frame* watched(Physical frame);
    bool drop(Physical frame);

    Spinlock lock_;
    const GuestMemory& memory_;
    PageWatches& watches_;
    Observer& observer_;
    PageWatches::Watch watch_{};
    size_t used_ = 0;
    std::array<Frame, bit(slot_bits)> frames_{};
};

} // namespace uw::trust
