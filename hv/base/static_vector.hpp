// A list with a fixed capacity, since there is no heap.
#pragma once

#include "hv/base/types.hpp"

#include <array>
#include <span>
#include <string_view>

namespace uw {

template <class T, size_t Capacity>
class StaticVector {
public:
    // Returns false, and changes nothing, if the list is full.
    bool push_back(const T& item) {
        if (full()) {
            return false;
        }
        items_[size_++] = item;
        return true;
    }

    // As many as fit.
    void append(const auto& items) {
        for (const T& item : items) {
            push_back(item);
        }
    }

    // To add many at once: fill the first `count` of the places that are left, and then `grow`.
    std::span<T> room() { return {end(), Capacity - size_}; }
    void grow(size_t count) { size_ += count; }

    T pop_back() { return items_[--size_]; }
    // Puts the last item in its place.
    void remove(T& item) { item = pop_back(); }

    // Asks about each item once, and keeps the order of the rest.
    void erase_if(auto condition) {
        size_t kept = 0;
        for (size_t index = 0; index < size_; ++index) {
            if (!condition(items_[index])) {
                items_[kept++] = items_[index];
            }
        }
        size_ = kept;
    }

    void clear() { size_ = 0; }

    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    bool full() const { return size_ == Capacity; }

    T& operator[](size_t index) { return items_[index]; }
    const T& operator[](size_t index) const { return items_[index]; }
    T* begin() { return items_.data(); }
    T* end() { return items_.data() + size_; }
    const T* begin() const { return items_.data(); }
    const T* end() const { return items_.data() + size_; }

private:
    std::array<T, Capacity> items_{};
    size_t size_ = 0;
};

template <size_t Capacity>
std::string_view text_of(const StaticVector<char, Capacity>& letters) {
    return {letters.begin(), letters.size()};
}

} // namespace uw
