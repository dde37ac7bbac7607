// Where a page's content lies on a disk.
#pragma once

#include "hv/disk/request.hpp"

namespace uw::cache {

using disk::sectors_a_page;

struct Place {
    u32 device = 0;
    u64 sector = 0;

    bool operator==(const Place&) const = default;
};

} // namespace uw::cache
