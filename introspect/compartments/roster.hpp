// The compartments, and which of the guest kernel's things belong to each. A thing is a task, a
// socket or any other object, and is known only by its address.
#pragma once

#include "introspect/compartments/entry.h"
#include "introspect/probes/keepsakes.hpp"
#include "introspect/probes/table.hpp"

#include <algorithm>
#include <string_view>

namespace uw::compartments {

// From 1 on. A compartment keeps its number for as long as it owns anything.
using Number = u64;
constexpr Number outside = 0;

struct Name {
    std::array<char, UW_MAX_COMPARTMENT_NAME> letters{};

    std::string_view text() const { return {letters.begin(), std::ranges::find(letters, '\0')}; }
};

class Roster {
    struct Compartment {
        Name name;
        size_t things = 0;
        StaticVector<UwHostService, UW_MAX_HOST_SERVICES> services;
    };

public:
    static constexpr size_t capacity = 256;

    // So that one compartment cannot take all the room.
    static constexpr size_t max_things = probes::Table::capacity / 3;

    struct Moment {
        struct Numbered {
            Number number;
            Compartment compartment;
        };

        probes::Keepsakes<Numbered> compartments;
        probes::Keepsakes<probes::Table::Entry> owners;

        void clear(PagePool& pool);
    };

    // Gives a status of hv/hypercall.h. Nothing ever moves from one compartment to another.
    u32 enter(u64 task, const UwEntry& entry);

    // False if there is no room, or no such compartment. The thing is then outside.
    [[nodiscard]] bool assign(u64 thing, Number owner);

    Number owner_of(u64 thing) { return owners_.find(key_of(thing)); }
    Name name_of(Number number);
    bool lists(Number number, UwHostService file);

    // No CPU runs the guest during these.
    [[nodiscard]] bool remember(PagePool& pool, Moment& moment);
    void recall(const Moment& moment);

private:
    static probes::Table::Key key_of(u64 thing) { return {0, 0, thing, 0}; }

    Compartment* find(Number number);
    bool add(u64 thing, Compartment& owner);
    Number number_of(const Compartment& each) const { return &each - all_.data() + 1; }

    Spinlock lock_;
    std::array<Compartment, capacity> all_{};
    probes::Table owners_;
};

} // namespace uw::compartments
