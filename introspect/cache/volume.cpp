#include "introspect/cache/volume.hpp"

#include <algorithm>

namespace uw::cache {

bool Groups::add(u64 bitmap_sector, PagePool& pool) {
    if (size_ == capacity || (size_ != 0 && bitmap_sector <= (*this)[size_ - 1].bitmap_sector)) {
        return false;
    }
    Group*& page = pages_[size_ / per_page];
    page = page != nullptr ? page : static_cast<Group*>(pool.take_page());
    if (page != nullptr) {
        (*this)[size_++] = {bitmap_sector & low_bits(48), false, false, 0};
    }
    return page != nullptr;
}

void Groups::clear(PagePool& pool) {
    for (Group*& page : pages_) {
        if (page != nullptr) {
            pool.give_back(std::exchange(page, nullptr));
        }
    }
    size_ = 0;
}

size_t Groups::first_from(u64 sector) const {
    size_t low = 0;
    for (size_t high = size_; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((*this)[middle].bitmap_sector < sector) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

Group* Groups::with_bitmap_at(u64 sector) const {
    const size_t index = first_from(sector);
    return index < size_ && (*this)[index].bitmap_sector == sector ? &(*this)[index] : nullptr;
}

bool Volume::journal_overlaps(Range some_sectors) const {
    return std::ranges::any_of(journal, [&](Range part) { return part.overlaps(some_sectors); });
}

void Volume::forget(PagePool& pool) {
    groups.clear(pool);
    if (follower != nullptr) {
        pool.give_back(follower);
    }
    *this = {};
}

Volume* Volumes::at(Place place) {
    if (!latest_->holds(place)) [[unlikely]] {
        Volume* found =
            std::ranges::find_if(*this, [&](const Volume& each) { return each.holds(place); });
        if (found == end()) {
            return nullptr;
        }
        latest_ = found;
    }
    return latest_;
}

} // namespace uw::cache
