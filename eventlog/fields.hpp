// How each kind of field in the schema is written. A sink has `number` and `bytes`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace uw::eventlog {

// A filling ring drops events in this order.
enum class Priority : uint8_t { bulk, process, vital };

struct Named {
    std::string_view name;
    uint64_t value;
};

inline constexpr size_t max_name_size = 32;
inline constexpr size_t max_number_size = 10;
inline constexpr unsigned varint_bits = 7;
inline constexpr uint8_t varint_more = 1U << varint_bits;
inline constexpr uint64_t ns_per_wire_tick = 1000;
inline constexpr uint64_t wire_page_size = 4096;

// A sink that finds the most that a list of fields can take, without encoding any.
struct SizeBound {
    size_t size = 0;

    constexpr void number(uint64_t /*value*/) { size += max_number_size; }
    constexpr void bytes(std::span<const uint8_t> data) { size += data.size(); }
};

template <class T>
constexpr std::span<T> at_most(std::span<T> items, size_t max) {
    return items.size() > max ? items.first(max) : items;
}

inline std::span<const uint8_t> bytes_of(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(std::span<const uint8_t> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Calls `put(byte)` for each byte of a number in LEB128.
constexpr void spell_number(uint64_t value, auto put) {
    for (; value >= varint_more; value >>= varint_bits) {
        put(static_cast<uint8_t>(value | varint_more));
    }
    put(static_cast<uint8_t>(value));
}

// A sink that keeps the fields in memory. Once something has not fitted, it keeps nothing more.
class FieldBuffer {
public:
    explicit FieldBuffer(std::span<uint8_t> storage) : storage_(storage) {}

    void number(uint64_t value) {
        spell_number(value, [this](uint8_t byte) { bytes({&byte, 1}); });
    }

    void bytes(std::span<const uint8_t> data) {
        overflowed_ = overflowed_ || data.size() > storage_.size() - size_;
        if (!overflowed_) {
            std::ranges::copy(data, storage_.data() + size_);
            size_ += data.size();
        }
    }

    std::span<const uint8_t> contents() const { return storage_.first(size_); }
    bool overflowed() const { return overflowed_; }

private:
    std::span<uint8_t> storage_;
    size_t size_ = 0;
    bool overflowed_ = false;
};

// The value of a field of rows.
template <class Row, size_t Capacity>
class Rows {
public:
    // False, with nothing changed, if the row does not fit.
    bool add(const Row& row) {
        FieldBuffer rest(std::span{storage_}.subspan(size_));
        row.write(rest);
        size_ += rest.overflowed() ? 0 : rest.contents().size();
        return !rest.overflowed();
    }

    void clear() { size_ = 0; }
    std::span<const uint8_t> bytes() const { return {storage_.data(), size_}; }

private:
    std::array<uint8_t, Capacity> storage_; // NOLINT: filled as needed, and too hot to clear.
    size_t size_ = 0;
};

constexpr void put_number(auto& sink, uint64_t value) {
    sink.number(value);
}

constexpr void put_flag(auto& sink, bool value) {
    sink.number(value ? 1 : 0);
}

// For an enumeration.
constexpr void put_choice(auto& sink, auto value) {
    sink.number(static_cast<uint64_t>(value));
}

constexpr void put_page(auto& sink, uint64_t address) {
    sink.number(address / wire_page_size);
}

constexpr void put_duration(auto& sink, uint64_t ns) {
    sink.number(ns / ns_per_wire_tick);
}

void put_bytes(auto& sink, std::span<const uint8_t> data, size_t max) {
    data = at_most(data, max);
    sink.number(data.size());
    sink.bytes(data);
}

void put_text(auto& sink, std::string_view text, size_t max) {
    put_bytes(sink, bytes_of(text), max);
}

void put_numbers(auto& sink, std::span<const uint64_t> values, size_t max) {
    values = at_most(values, max);
    sink.number(values.size());
    for (const uint64_t value : values) {
        sink.number(value);
    }
}

void put_named(auto& sink, std::span<const Named> entries, size_t max) {
    entries = at_most(entries, max);
    sink.number(entries.size());
    for (const Named& entry : entries) {
        put_text(sink, entry.name, max_name_size);
        sink.number(entry.value);
    }
}

} // namespace uw::eventlog
