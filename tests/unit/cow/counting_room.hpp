#pragma once

#include "cow/room.hpp"

#include <vector>

namespace uw::model {

struct CountingRoom final : cow::Room::Listener {
    explicit CountingRoom(PagePool& pool) : room(pool, *this, 1) {}

    void ran_full(CpuId) override { ++complaints; }

    // Takes all pages but these.
    void leave(u64 pages) {
        while (room.pool.pages_left() > pages) {
            hoard.push_back(room.pool.borrow_page());
        }
    }
    void give_back() {
        for (void* page : std::exchange(hoard, {})) {
            room.pool.give_back(page);
        }
    }

    cow::Room room;
    unsigned complaints = 0;
    std::vector<void*> hoard;
};

} // namespace uw::model
