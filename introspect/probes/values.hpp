// What one round of a program has put out.
#pragma once

#include "eventlog/orders.hpp"
#include "hv/memory/virtual_reader.hpp"

namespace uw::probes {

struct Value {
    orders::Value kind;
    u64 number;
    u8* data;
    size_t size;

    std::span<u8> bytes() const { return {data, size}; }
    std::string_view text() const { return eventlog::text_of(bytes()); }
};

class Values {
public:
    static constexpr size_t max_count = 32;
    static constexpr size_t max_bytes = 7168;

    explicit Values(std::span<u8> storage) : free_(storage) {}

    // A value that the program did not put out is missing.
    Value operator[](size_t index) const { return index < count_ ? values_[index] : Value{}; }

    // Values past the last place are dropped.
    void put_missing() { put({}); }
    void put_number(u64 number) { put({orders::Value::number, number, nullptr, 0}); }
    void put_bytes(VirtualReader& memory, Range range, u64 max);
    void put_string(VirtualReader& memory, u64 address, u64 max);
    void put_text(std::string_view text);

    // These change the last value, if that is whole bytes.
    void prepend(VirtualReader& memory, Range range, u64 max);
    void mark_truncated();
    void mark_missing();

    void write(eventlog::FieldBuffer& sink) const;

private:
    void put(const Value& value);
    void put_filled(size_t size, bool whole);
    Value* last_bytes();

    std::span<u8> free_;
    std::array<Value, max_count> values_; // NOLINT: filled as needed, and too hot to clear.
    size_t count_ = 0;
};

} // namespace uw::probes
