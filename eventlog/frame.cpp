#include "eventlog/frame.hpp"

#include <utility>

namespace uw::eventlog {
namespace {

// With no newline in any frame, a guest's text cannot pass for a line from the loader.
constexpr bool needs_escape(uint8_t byte) {
    return byte == frame_end || byte == frame_escape || byte == '\n';
}

constexpr bool any_needs_escape(uint64_t word) {
    static_assert((frame_end | 1) == frame_escape);
    const uint64_t newlines = word ^ in_each_byte('\n');
    const bool is_one_line_of_ascii =
        (((newlines - in_each_byte(1)) | word) & in_each_byte(0x80)) == 0;
    if (is_one_line_of_ascii) [[likely]] {
        return false;
    }
    return (zero_bytes((word | in_each_byte(1)) ^ in_each_byte(frame_escape)) |
            zero_bytes(newlines)) != 0;
}

// Escapes these bytes, and pushes all that lies between `from` and the last that needs it.
[[gnu::noinline]] const uint8_t* push_through_escapes(Ring& ring, const uint8_t* from,
                                                      std::span<const uint8_t> bytes) {
    for (const uint8_t& byte : bytes) {
        if (needs_escape(byte)) {
            ring.push({from, &byte});
            ring.push(frame_escape);
            ring.push(byte ^ escape_mask);
            from = &byte + 1;
        }
    }
    return from;
}

} // namespace

[[gnu::noinline]] void FrameWriter::seal(Ring& ring, Crc crc, uint8_t* body, size_t size) {
    const uint8_t* unsent = body;
    const uint8_t* at = body;
    for (const uint8_t* last = body + size / sizeof(uint64_t) * sizeof(uint64_t); at != last;
         at += sizeof(uint64_t)) {
        crc.add_eight(at);
        if (any_needs_escape(word_at(at))) [[unlikely]] {
            unsent = push_through_escapes(ring, unsent, {at, sizeof(uint64_t)});
        }
    }
    crc.add({at, body + size});
    const Trailer trailer{crc.value()};
    std::memcpy(body + size, &trailer, sizeof trailer);

    uint8_t* end = body + size + sizeof(uint32_t);
    if (any_needs_escape(word_at(at)) ||
        (at + sizeof(uint64_t) < end && any_needs_escape(word_at(at + sizeof(uint64_t))))) {
        unsent = push_through_escapes(ring, unsent, {at, end});
    }
    *end = frame_end;
    ring.push({unsent, end + 1});
}

FrameReader::Result FrameReader::add(uint8_t byte) {
    if (byte == frame_end) {
        return finish();
    }
    if (std::exchange(escaped_, false)) {
        byte ^= escape_mask;
        spoiled_ = spoiled_ || !needs_escape(byte);
    } else if (byte == frame_escape) {
        escaped_ = true;
        return Result::incomplete;
    }
    if (size_ < storage_.size()) {
        storage_[size_++] = byte;
    } else {
        spoiled_ = true;
    }
    return Result::incomplete;
}

FrameReader::Result FrameReader::finish() {
    const auto frame = storage_.first(std::exchange(size_, 0));
    const bool cut = std::exchange(escaped_, false);
    if (std::exchange(spoiled_, false) || cut) {
        return Result::damaged;
    }
    if (frame.empty()) {
        return Result::incomplete;
    }
    Crc crc;
    crc.add(frame);
    if (frame.size() <= sizeof(uint32_t) || crc.value() != Crc::residue) {
        return Result::damaged;
    }
    body_ = frame.first(frame.size() - sizeof(uint32_t));
    return Result::intact;
}

} // namespace uw::eventlog
