#include "introspect/probes/values.hpp"

namespace uw::probes {

using Kind = orders::Value;

void Values::put(const Value& value) {
    if (count_ < max_count) {
        values_[count_++] = value;
    }
}

void Values::put_filled(size_t size, bool whole) {
    put({whole ? Kind::bytes : Kind::truncated, 0, free_.data(), size});
    free_ = free_.subspan(size);
}

void Values::put_bytes(VirtualReader& memory, Range range, u64 max) {
    const size_t size = std::min({range.size, max, free_.size()});
    if (memory.read(range.start, free_.first(size))) {
        put_filled(size, size == range.size);
    } else {
        put_missing();
    }
}

// In small pieces, since most strings are short and the page after one may be absent.
void Values::put_string(VirtualReader& memory, u64 address, u64 max) {
    constexpr size_t piece_size = 32;
    const size_t room = std::min(max, free_.size());
    for (size_t size = 0; size < room;) {
        const auto piece =
            free_.subspan(size, std::min(room - size, piece_size - (address + size) % piece_size));
        if (!memory.read(address + size, piece)) {
            put_missing();
            return;
        }
        const auto end = std::ranges::find(piece, 0);
        size += end - piece.begin();
        if (end != piece.end()) {
            put_filled(size, true);
            return;
        }
    }
    const auto [next, present] = memory.load<u8>(address + room);
    put_filled(room, present && next == 0);
}

void Values::put_text(std::string_view text) {
    const size_t size = std::min(text.size(), free_.size());
    std::copy_n(text.begin(), size, free_.begin());
    put_filled(size, size == text.size());
}

Value* Values::last_bytes() {
    Value* last = count_ != 0 ? &values_[count_ - 1] : nullptr;
    return last != nullptr && last->kind == Kind::bytes && last->data + last->size == free_.data()
               ? last
               : nullptr;
}

void Values::prepend(VirtualReader& memory, Range range, u64 max) {
    Value* last = last_bytes();
    if (last == nullptr) {
        return;
    }
    const size_t old_size = last->size;
    if (range.size >= free_.size() || old_size + range.size >= max) {
        last->kind = Kind::truncated;
        return;
    }
    const size_t more = 1 + range.size;
    last->size += more;
    free_ = free_.subspan(more);
    std::memmove(last->data + more, last->data, old_size);
    last->data[0] = '/';
    if (!memory.read(range.start, last->bytes().subspan(1, range.size))) {
        *last = {};
    }
}

void Values::mark_missing() {
    if (Value* last = last_bytes()) {
        *last = {};
    }
}

void Values::mark_truncated() {
    if (Value* last = last_bytes()) {
        last->kind = Kind::truncated;
    }
}

void Values::write(eventlog::FieldBuffer& sink) const {
    sink.number(count_);
    for (const Value& value : std::span{values_}.first(count_)) {
        eventlog::put_choice(sink, value.kind);
        if (value.kind == Kind::number) {
            sink.number(value.number);
        } else if (value.kind != Kind::missing) {
            eventlog::put_bytes(sink, value.bytes(), max_bytes);
        }
    }
}

} // namespace uw::probes
