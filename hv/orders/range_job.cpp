#include "hv/orders/range_job.hpp"

#include "eventlog/words.hpp"

namespace uw {

std::optional<Paging> paging_of(u64 root, u64 levels) {
    if (levels == 0) {
        return Paging{};
    }
    if ((levels != 4 && levels != 5) || (root & ~x86::entry::frame) != 0) {
        return std::nullopt;
    }
    return Paging{levels == 4 ? Paging::Mode::four_levels : Paging::Mode::five_levels, {root}};
}

Outcome RangeJob::advance(Order& order) {
    if (done_ == range_.size) {
        return finish(range_.size, order);
    }
    const Virtual address{range_.start + done_};
    const u64 offset = done_;
    Stretch stretch =
        source_ != nullptr ? source_->locate(address.value) : memory_.locate(paging_, address);
    stretch.size = std::min(stretch.size, range_.size - done_);
    if (stretch.kind != Stretch::Kind::ram) {
        done_ += stretch.size;
        return take_hole(offset, stretch, order);
    }
    const auto bytes = std::span{page_}.first(std::min(stretch.size, page_size - address.offset()));
    const Outcome outcome = source_ != nullptr ? source_->read(stretch.address, bytes)
                            : memory_.read(stretch.address, bytes) ? Outcome::done
                                                                   : Outcome::not_ram;
    if (outcome != Outcome::done) {
        return outcome;
    }
    done_ += bytes.size();
    return take_bytes(offset, bytes, order);
}

bool RangeJob::is_zero(std::span<const u8> bytes) {
    constexpr size_t stride = 16 * sizeof(u64);
    size_t at = 0;
    for (; at + stride <= bytes.size(); at += stride) {
        u64 any = 0;
#pragma GCC unroll 16
        for (size_t word = 0; word < stride; word += sizeof(u64)) {
            any |= eventlog::word_at(&bytes[at + word]);
        }
        if (any != 0) {
            return false;
        }
    }
    return std::ranges::all_of(bytes.subspan(at), [](u8 byte) { return byte == 0; });
}

} // namespace uw
