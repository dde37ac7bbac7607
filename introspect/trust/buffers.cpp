#include "introspect/trust/buffers.hpp"

#include "hv/base/bytes.hpp"
#include "hv/net/mailbox.h"

namespace uw::trust {
namespace {

constexpr u64 most_segments = 1024; // UIO_MAXIOV

} // namespace

std::optional<Next> Buffers::find(Range addresses, Access access) {
    const bool writes = access == Access::write;
    std::optional<Next> obstacle;
    for_each_page(Virtual{addresses.start}, addresses.size, [&](Virtual part, u64 done, u64 size) {
        const Translation found = call_.memory.translate(call_.paging, part);
        if (!found || (writes && !found.writable)) {
            call_.notes.asked = addresses.size - done;
            obstacle = call_.call(writes ? Helper::fault_in_writeable : Helper::fault_in_readable,
                                  {part.value, call_.notes.asked}, KernelCall::Errand::fault_in);
        } else if (!found.user || !call_.memory.is_ram({found.address.value, size})) {
            obstacle = Next::give(-UW_EFAULT);
        } else if (pieces_.push_back({found.address.value, size})) {
            size_ += size;
            if (writes) {
                call_.memory.mark_dirty(call_.cpu, found);
            }
        }
        return !obstacle;
    });
    return obstacle;
}

// Pages of the kernel's own, as `sendfile` gives them, are not the process's word.
std::optional<Next> Buffers::find(u64 message, u64 size, Access access) {
    const u8 kind = call_.load<u8>(message, Fact::iterator_kind);
    const u64 start = call_.load<u64>(message, Fact::iterator_start);
    u64 skip = call_.load<u64>(message, Fact::iterator_offset) + call_.notes.done;
    if (kind == call_.fact(Fact::one_buffer)) {
        return find({start + skip, size}, access);
    }
    if (kind != call_.fact(Fact::many_buffers)) {
        return Next::give(-UW_EINVAL);
    }
    const u64 count = std::min(call_.load<u64>(message, Fact::iterator_segments), most_segments);
    for (u64 index = 0; index < count && size_ < size && !pieces_.full(); ++index) {
        Range segment; // It has the shape of a `struct iovec`.
        if (!call_.read(start + index * sizeof segment, bytes_in(segment))) {
            return Next::give(-UW_EFAULT);
        }
        const u64 skipped = std::min(skip, segment.size);
        skip -= skipped;
        const Range wanted{segment.start + skipped, std::min(segment.size - skipped, size - size_)};
        if (const auto obstacle = find(wanted, access)) {
            return obstacle;
        }
    }
    return std::nullopt;
}

void Buffers::gather(std::span<u8> out) const {
    for (const Range piece : pieces_) {
        static_cast<void>(call_.memory.read({piece.start}, out.first(piece.size)));
        out = out.subspan(piece.size);
    }
}

bool Buffers::scatter(std::span<const u8> bytes) {
    return std::ranges::all_of(pieces_, [&](Range piece) {
        const auto part = bytes.first(std::min(bytes.size(), piece.size));
        bytes = bytes.subspan(part.size());
        return call_.memory.write(call_.cpu, {piece.start}, part);
    });
}

} // namespace uw::trust
