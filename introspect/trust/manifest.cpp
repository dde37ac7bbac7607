#include "introspect/trust/manifest.hpp"

#include <algorithm>
#include <cstring>

namespace uw::trust {
namespace {

template <class T, size_t Capacity>
bool unpack(std::span<const u8> bytes, StaticVector<T, Capacity>& items) {
    if (bytes.size() % sizeof(T) != 0 || bytes.size() > sizeof(T) * Capacity) {
        return false;
    }
    std::ranges::copy(bytes, reinterpret_cast<u8*>(items.begin()));
    items.grow(bytes.size() / sizeof(T));
    return true;
}

} // namespace

std::optional<u32> Program::loaded_page(u32 index) const {
    for (const Run run : runs) {
        if (index < run.count) {
            return run.first + index;
        }
        index -= run.count;
    }
    return std::nullopt;
}

bool Program::may_reach(UwEndpoint peer) const {
    return !is_limited || std::ranges::any_of(destinations, [&](const Destination& each) {
        return (peer.address & each.mask) == each.address && peer.port >= each.first_port &&
               peer.port <= each.last_port;
    });
}

bool Program::may_hear(u32 address) const {
    return !is_limited || std::ranges::any_of(destinations, [&](const Destination& each) {
        return (address & each.mask) == each.address;
    });
}

void Manifest::clear() {
    programs_.clear();
    page_count_ = 0;
    std::ranges::for_each(pages_, [](Page& page) { page.programs = 0; });
}

bool Manifest::add(const orders::TrustProgram& given) {
    Program program;
    program.entry = given.entry;
    program.is_limited = given.limited;
    return unpack({reinterpret_cast<const u8*>(given.name.data()), given.name.size()},
                  program.letters) &&
           unpack(given.runs, program.runs) && program.loaded_page(0) == 0U &&
           unpack(given.destinations, program.destinations) && programs_.push_back(program);
}

bool Manifest::add(const orders::TrustPages& given) {
    const size_t count = given.digests.size() / sizeof(Digest);
    if (given.digests.size() % sizeof(Digest) != 0 || given.programs == 0 ||
        given.programs >= bit(programs_.size()) || count > max_pages - page_count_) {
        return false;
    }
    for (size_t index = 0; index < count; ++index) {
        Digest digest;
        std::memcpy(digest.data(), &given.digests[index * sizeof digest], sizeof digest);
        const u32 place = given.place == anywhere ? anywhere : given.place + index;
        Page& page = pages_[slot_of(digest, place)];
        page_count_ += page.programs == 0 ? 1 : 0;
        page = {digest, place, page.programs | static_cast<u32>(given.programs)};
    }
    return true;
}

std::optional<u8> Manifest::find(u64 entry, size_t program) const {
    for (; program < programs_.size(); ++program) {
        if (programs_[program].entry == entry) {
            return program;
        }
    }
    return std::nullopt;
}

bool Manifest::has(size_t program, const Digest& digest, u32 place) const {
    return (pages_[slot_of(digest, place)].programs & bit(program)) != 0;
}

// A quarter of the slots are free, so the search ends.
size_t Manifest::slot_of(const Digest& digest, u32 place) const {
    u64 start = 0;
    std::memcpy(&start, digest.data(), sizeof start);
    for (size_t slot = start + place * golden_ratio;; ++slot) {
        const Page& page = pages_[slot %= pages_.size()];
        if (page.programs == 0 || (page.place == place && page.digest == digest)) {
            return slot;
        }
    }
}

} // namespace uw::trust
