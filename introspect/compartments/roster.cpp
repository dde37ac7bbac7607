#include "introspect/compartments/roster.hpp"

#include "hv/hypercall.h"

namespace uw::compartments {

Roster::Compartment* Roster::find(Number number) {
    return number - 1 < capacity && all_[number - 1].things != 0 ? &all_[number - 1] : nullptr;
}

bool Roster::add(u64 thing, Compartment& owner) {
    const bool fits =
        owner.things < max_things && owners_.put(key_of(thing), number_of(owner)).has_value();
    owner.things += fits ? 1 : 0;
    return fits;
}

u32 Roster::enter(u64 task, const UwEntry& entry) {
    Name name;
    std::ranges::copy(entry.name, name.letters.begin());
    const Locked locked(lock_);
    if (name.text().empty() || entry.service_count > UW_MAX_HOST_SERVICES ||
        owner_of(task) != outside) {
        return UW_STATUS_NONSENSE;
    }
    auto* found = std::ranges::find_if(all_, [&](const Compartment& each) {
        return each.things != 0 && each.name.text() == name.text();
    });
    if (found == all_.end()) {
        if (entry.starts == 0) {
            return UW_STATUS_OFF;
        }
        found = std::ranges::find(all_, 0, &Compartment::things);
    }
    if (found == all_.end() || !add(task, *found)) {
        return UW_STATUS_TOO_LONG;
    }
    if (entry.starts != 0) {
        found->name = name;
        found->services.clear();
        for (const UwHostService& each : std::span(entry.services).first(entry.service_count)) {
            found->services.push_back(each);
        }
    }
    return UW_STATUS_OK;
}

bool Roster::assign(u64 thing, Number owner) {
    const Locked locked(lock_);
    Compartment* const next = find(owner);
    if (Compartment* last = find(owners_.put(key_of(thing), outside).value_or(outside))) {
        --last->things;
    }
    return owner == outside || (next != nullptr && add(thing, *next));
}

Name Roster::name_of(Number number) {
    const Locked locked(lock_);
    const Compartment* found = find(number);
    return found != nullptr ? found->name : Name{};
}

bool Roster::lists(Number number, UwHostService file) {
    const Locked locked(lock_);
    const Compartment* found = find(number);
    return found != nullptr && std::ranges::any_of(found->services, [&](UwHostService each) {
               return each.inode == file.inode && each.device == file.device;
           });
}

bool Roster::remember(PagePool& pool, Moment& moment) {
    const auto keep = [&](const Compartment& each) {
        return each.things == 0 || moment.compartments.add(pool, {number_of(each), each});
    };
    return std::ranges::all_of(all_, keep) &&
           !owners_.scan(0, [&](const auto& each) { return moment.owners.add(pool, each); });
}

void Roster::recall(const Moment& moment) {
    std::ranges::for_each(all_, [](Compartment& each) { each.things = 0; });
    owners_.erase_if([](const auto&) { return true; });
    moment.compartments.for_each(
        [&](const auto& each) { all_[each.number - 1] = each.compartment; });
    moment.owners.for_each([&](const auto& each) { owners_.put(each.key, each.value); });
}

void Roster::Moment::clear(PagePool& pool) {
    compartments.clear(pool);
    owners.clear(pool);
}

} // namespace uw::compartments
