// The hypervisor's memory, handed out in zeroed pages.
#pragma once

#include "hv/base/address.hpp"
#include "hv/base/spinlock.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/boot.h"

#include <new>
#include <span>
#include <utility>

namespace uw {

class PagePool {
public:
    explicit PagePool(Range memory)
        : memory_(memory), untouched_(memory.start), ceiling_(memory.end()), size_(memory.size) {}

    // More memory, for single pages. Call it before any page is borrowed.
    void annex(Range memory);

    // Each of these gives null, or an empty span, when the pool is exhausted.
    void* take_page();
    std::span<u8> take_pages(u64 count); // Contiguous, and never given back.

    // A page that is not cleared, for one who takes very many and gives them all back. It comes
    // from the far end, so that there is room for contiguous pages again afterwards.
    void* borrow_page();

    template <class T, class... Arguments>
    T* make(Arguments&&... arguments) {
        const auto pages = take_pages(pages_for(sizeof(T)));
        return pages.empty() ? nullptr
                             : new (pages.data()) T(std::forward<Arguments>(arguments)...);
    }

    template <class T>
    std::span<T> make_array(size_t count) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer.
        const auto pages = take_pages(pages_for(sizeof(T) * count));
        return pages.empty() ? std::span<T>{} : std::span<T>{new (pages.data()) T[count]{}, count};
    }

    void give_back(void* page);

    u64 size() const { return size_; }
    u64 used() const { return used_.load(std::memory_order_relaxed); }
    u64 pages_left() const { return (size() - used()) / page_size; }

private:
    struct FreePage {
        FreePage* next;
    };

    void* take_freed_page();
    void* next_far_page();

    Spinlock lock_;
    Range memory_;
    u64 untouched_;
    u64 ceiling_; // Above it, pages have been borrowed.
    u64 size_;
    FreePage* freed_ = nullptr;

    StaticVector<Range, UW_MAX_ANNEXES> annexes_;
    u64 annexes_touched_ = 0; // In bytes, counted through all of them.
    u64 borrowed_ = 0;
    FreePage* returned_ = nullptr;

    std::atomic<u64> used_{0};
};

} // namespace uw
