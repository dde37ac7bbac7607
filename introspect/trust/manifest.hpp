// The programs that the owner approves: the hashes of their pages, and where they may send.
#pragma once

#include "eventlog/orders.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/net/mailbox.h"

#include <optional>
#include <string_view>

namespace uw::trust {

using Digest = std::array<u8, UW_SHA256_SIZE>;

struct Program {
    // Pages of its file as they are loaded, counted from the one with the ELF header.
    struct Run {
        u32 first;
        u32 count;
    };

    struct Destination {
        u32 address;
        u32 mask;
        u16 first_port;
        u16 last_port;
    };

    std::string_view name() const { return {letters.begin(), letters.size()}; }

    // Empty past the last.
    std::optional<u32> loaded_page(u32 index) const;

    bool may_reach(UwEndpoint peer) const;
    bool may_hear(u32 address) const;

    StaticVector<char, orders::TrustProgram::max_name> letters;
    u64 entry = 0; // From the header.
    StaticVector<Run, orders::TrustProgram::max_runs / sizeof(Run)> runs;
    StaticVector<Destination, orders::TrustProgram::max_destinations / sizeof(Destination)>
        destinations;
    bool is_limited = false;
};

class Manifest {
public:
    static constexpr size_t max_programs = 32;
    static constexpr size_t max_pages = 24576;

    // The place of a page that may run at any address. Other places are 1 + a `loaded_page`.
    static constexpr u32 anywhere = 0;

    void clear();

    // False if there is no room, or the fields are not whole.
    [[nodiscard]] bool add(const orders::TrustProgram& given);
    [[nodiscard]] bool add(const orders::TrustPages& given);

    const Program& operator[](size_t program) const { return programs_[program]; }

    // The first from `program` on that starts there.
    std::optional<u8> find(u64 entry, size_t program = 0) const;

    bool has(size_t program, const Digest& digest, u32 place) const;

private:
    struct Page {
        Digest digest;
        u32 place;
        u32 programs; // A bit for each. None in a free slot.
    };

    size_t slot_of(const Digest& digest, u32 place) const;

    StaticVector<Program, max_programs> programs_;
    size_t page_count_ = 0;
    std::array<Page, max_pages / 3 * 4> pages_{};
};

} // namespace uw::trust
