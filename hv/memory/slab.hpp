// Small objects of one type, carved from pool pages, which go back with the last object. Its owner
// does the locking.
#pragma once

#include "hv/memory/page_pool.hpp"

namespace uw {

template <class T>
class Slab {
public:
    // How it gets a page.
    using Take = void* (PagePool::*)();

    explicit Slab(PagePool& pool, Take take = &PagePool::take_page) : pool_(pool), take_(take) {}

    // Null when the pool is exhausted.
    T* make() {
        if (free_ == nullptr && !grow()) {
            return nullptr;
        }
        ++count_;
        return new (std::exchange(free_, free_->next)) T{};
    }

    void destroy(T* object) {
        free_ = new (object) Link{free_};
        if (--count_ == 0) {
            free_ = nullptr;
            while (pages_ != nullptr) {
                pool_.give_back(std::exchange(pages_, pages_->next));
            }
        }
    }

private:
    struct Link {
        Link* next;
    };
    static_assert(sizeof(T) >= sizeof(Link) && alignof(T) <= sizeof(Link) &&
                  std::is_trivially_destructible_v<T>);

    bool grow() {
        auto* page = static_cast<u8*>((pool_.*take_)());
        if (page == nullptr) {
            return false;
        }
        pages_ = new (page) Link{pages_};
        for (size_t at = sizeof(Link); at + sizeof(T) <= page_size; at += sizeof(T)) {
            free_ = new (page + at) Link{free_};
        }
        return true;
    }

    PagePool& pool_;
    Take take_;
    Link* pages_ = nullptr;
    Link* free_ = nullptr;
    u64 count_ = 0;
};

} // namespace uw
