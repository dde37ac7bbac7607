// Framing, as docs/log-format.md describes it: the body and its CRC-32, escaped, then an end byte.
#pragma once

#include "eventlog/crc.hpp"
#include "eventlog/fields.hpp"
#include "eventlog/ring.hpp"

#include <cstddef>
#include <cstdint>
#include <span>

namespace uw::eventlog {

// UTF-8 uses neither byte, so text on the same port never looks like a frame's end.
inline constexpr uint8_t frame_end = 0xc0;
inline constexpr uint8_t frame_escape = 0xc1;
inline constexpr uint8_t escape_mask = 0x20;

// How far back from an end byte a reader looks for the frame's start.
inline constexpr size_t max_frame_size = 16384;

// Writes one frame into a ring. The caller has checked that its worst size fits there, and is no
// more than `max_frame_size`.
class FrameWriter {
public:
    // The most that a frame takes on the wire: when every byte needs an escape.
    static constexpr size_t worst_size(size_t body_size) {
        return 2 * (body_size + sizeof(uint32_t)) + sizeof(frame_end);
    }

    explicit FrameWriter(Ring& ring) : ring_(ring) {}

    // Bytes that go first and unescaped. The CRC covers them.
    void mark(std::span<const uint8_t> marker) {
        ring_.push(marker);
        crc_.add(marker);
    }

    void number(uint64_t value) {
        spell_number(value, [this](uint8_t byte) { body_[size_++] = byte; });
    }

    void bytes(std::span<const uint8_t> data) {
        if (!data.empty()) {
            std::memcpy(&body_[size_], data.data(), data.size());
            size_ += data.size();
        }
    }

    void finish() { seal(ring_, crc_, body_.data(), size_); }

private:
    // The CRC, and zeros, so that the last word can be read whole wherever it starts.
    using Trailer = std::array<uint32_t, 3>;

    static void seal(Ring& ring, Crc crc, uint8_t* body, size_t size);

    Ring& ring_;
    Crc crc_;
    size_t size_ = 0;
    std::array<uint8_t, max_frame_size / 2 + sizeof(Trailer)> body_; // NOLINT: too hot to clear.
};

// Finds the frames in a stream of bytes.
class FrameReader {
public:
    enum class Result : uint8_t { incomplete, intact, damaged };

    // A frame that does not fit, with its CRC, counts as damaged.
    explicit FrameReader(std::span<uint8_t> storage) : storage_(storage) {}

    Result add(uint8_t byte);

    // Of the frame that `add` has just found intact.
    std::span<const uint8_t> body() const { return body_; }

    bool within_frame() const { return size_ != 0 || escaped_; }

private:
    Result finish();

    std::span<uint8_t> storage_;
    std::span<const uint8_t> body_;
    size_t size_ = 0;
    bool escaped_ = false;
    bool spoiled_ = false;
};

} // namespace uw::eventlog
