#include "hv/memory/page_pool.hpp"

#include <cstring>

namespace uw {

void PagePool::annex(Range memory) {
    annexes_.push_back(memory);
    size_ += memory.size;
}

void* PagePool::take_page() {
    void* page = take_freed_page();
    if (page == nullptr) {
        if (const auto fresh = take_pages(1); !fresh.empty()) {
            return fresh.data();
        }
        page = borrow_page();
    }
    return page != nullptr ? std::memset(page, 0, page_size) : nullptr;
}

void* PagePool::borrow_page() {
    {
        const Locked locked(lock_);
        if (void* page = next_far_page()) {
            ++borrowed_;
            used_ += page_size;
            return page;
        }
    }
    return take_freed_page();
}

void* PagePool::next_far_page() {
    if (returned_ != nullptr) {
        return std::exchange(returned_, returned_->next);
    }
    u64 offset = annexes_touched_;
    for (const Range each : annexes_) {
        if (offset < each.size) {
            annexes_touched_ += page_size;
            return pointer_to<void>(each.start + offset);
        }
        offset -= each.size;
    }
    return ceiling_ - untouched_ >= page_size ? pointer_to<void>(ceiling_ -= page_size) : nullptr;
}

void* PagePool::take_freed_page() {
    const Locked locked(lock_);
    if (freed_ == nullptr) {
        return nullptr;
    }
    used_ += page_size;
    return std::exchange(freed_, freed_->next);
}

std::span<u8> PagePool::take_pages(u64 count) {
    const Locked locked(lock_);
    if (count > (ceiling_ - untouched_) / page_size) {
        return {};
    }
    const std::span pages{pointer_to<u8>(untouched_), count * page_size};
    untouched_ += pages.size();
    used_ += pages.size();
    std::memset(pages.data(), 0, pages.size());
    return pages;
}

void PagePool::give_back(void* page) {
    const Locked locked(lock_);
    used_ -= page_size;
    if (Range{memory_.start, untouched_ - memory_.start}.contains(address_of(page))) {
        freed_ = new (page) FreePage{freed_};
    } else if (--borrowed_ != 0) {
        returned_ = new (page) FreePage{returned_};
    } else {
        returned_ = nullptr;
        annexes_touched_ = 0;
        ceiling_ = memory_.end();
    }
}

} // namespace uw
