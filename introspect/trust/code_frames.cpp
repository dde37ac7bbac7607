#include "introspect/trust/code_frames.hpp"

#include <mbedtls/sha256.h>

namespace uw::trust {

Digest hash_frame(Physical frame) {
    Digest digest;
    mbedtls_sha256(pointer_to<u8>(frame.value), page_size, digest.data(), 0);
    return digest;
}

bool CodeFrames::start() {
    const auto watch = watches_.add_watcher(*this, Access::write);
    watch_ = watch.value_or(watch_);
    return watch.has_value();
}

CodeFrames::Frame& CodeFrames::slot_of(Physical frame) {
    for (size_t slot = (frame.value >> page_shift) * golden_ratio >> (64 - slot_bits);; ++slot) {
        Frame& found = frames_[slot % frames_.size()];
        if (found.state == State::unused || found.address == frame) {
            return found;
        }
    }
}

// A full table starts again from nothing.
CodeFrames::Frame* CodeFrames::watched(Physical frame) {
    if (slot_of(frame).state == State::unused && used_ == capacity) {
        for (Frame& each : frames_) {
            if (std::exchange(each.state, State::unused) >= State::watched) {
                watches_.unwatch(watch_, page_at(each.address));
            }
        }
        used_ = 0;
        watches_.publish();
    }
    Frame& found = slot_of(frame);
    if (found.state < State::watched) {
        if (!memory_.is_ram(page_at(frame)) || !watches_.watch(watch_, page_at(frame))) {
            return nullptr;
        }
        used_ += found.state == State::unused ? 1 : 0;
        found = {frame, State::watched};
    }
    return &found;
}

bool CodeFrames::watch(Physical frame) {
    const Locked locked(lock_);
    return watched(frame) != nullptr;
}

std::optional<CodeFrames::Hashed> CodeFrames::digest_of(Physical frame) {
    const Locked locked(lock_);
    Frame* found = watched(frame);
    if (found == nullptr) {
        return std::nullopt;
    }
    const bool is_new = std::exchange(found->state, State::hashed) != State::hashed;
    found->digest = is_new ? hash_frame(frame) : found->digest;
    return Hashed{found->digest, is_new};
}

bool CodeFrames::drop(Physical frame) {
    const Locked locked(lock_);
    Frame& found = slot_of(frame.page());
    if (found.state < State::watched) {
        return false;
    }
    found.state = State::stale;
    watches_.publish();
    watches_.unwatch(watch_, page_at(frame));
    return true;
}

// The write comes again. If the frame has been admitted anew by then, it is seen again.
Verdict CodeFrames::before_access(CpuId cpu, Physical address, Access, Origin origin) {
    if (drop(address) && origin == Origin::guest) {
        observer_.guest_writes_code(cpu);
    }
    return origin == Origin::hypervisor ? Verdict::allow : Verdict::handled;
}

disk::Verdict CodeFrames::submitted(disk::Request& request) {
    for (const Range range :
         request.op != disk::Op::write ? request.memory : request.memory.first(0)) {
        for_each_page(Physical{range.start}, range.size,
                      [&](Physical part, size_t, size_t) { return drop(part), true; });
    }
    return disk::Verdict::pass;
}

} // namespace uw::trust
