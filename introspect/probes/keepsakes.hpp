// Copies that are kept for a rollback, in as many pages of the pool as they need.
#pragma once

#include "hv/memory/page_pool.hpp"

#include <algorithm>

namespace uw::probes {

template <class T>
class Keepsakes {
public:
    [[nodiscard]] bool add(PagePool& pool, const T& item) {
        if (newest_ == nullptr || newest_->items.full()) {
            void* memory = pool.take_page();
            if (memory == nullptr) {
                return false;
            }
            newest_ = new (memory) Page{newest_, {}};
        }
        return newest_->items.push_back(item);
    }

    void for_each(auto visit) const {
        for (const Page* page = newest_; page != nullptr; page = page->older) {
            std::ranges::for_each(page->items, visit);
        }
    }

    void clear(PagePool& pool) {
        while (newest_ != nullptr) {
            pool.give_back(std::exchange(newest_, newest_->older));
        }
    }

private:
    struct Page {
        Page* older;
        StaticVector<T, (page_size - 2 * sizeof(u64)) / sizeof(T)> items;
    };
    static_assert(sizeof(Page) <= page_size);

    Page* newest_ = nullptr;
};

} // namespace uw::probes
