#include "hv/services.hpp"

namespace uw {
namespace {

template <class Visit>
void for_each_in(Services::Set set, Visit visit) {
    for (unsigned index = 0; Service * service : all_services()) {
        if (const Services::Set own = bit(index++); (set & own) != 0) {
            visit(*service, own);
        }
    }
}

constexpr Services::Set everything = ~Services::Set{0};

} // namespace

Services::Set Services::named(std::string_view name) {
    Set found = 0;
    for_each_in(everything,
                [&](Service& each, Set own) { found |= each.name() == name ? own : 0; });
    return found;
}

Services::Set Services::with_needs(Set set) {
    for (Set before = 0; before != set;) {
        before = set;
        for_each_in(before, [&](Service& user, Set) {
            for_each_in(everything,
                        [&](Service& other, Set own) { set |= user.needs(other) ? own : 0; });
        });
    }
    return set;
}

Services::Set Services::at_boot(const UwBootInfo& boot) {
    Set set = boot.services;
    for_each_in(everything,
                [&](Service& each, Set own) { set |= each.is_required_by(boot) ? own : 0; });
    return with_needs(set);
}

u64 Services::pages_needed(Set set, u64 ram_size) {
    u64 pages = 0;
    for_each_in(set, [&](Service& each, Set) { pages += each.pages_needed(ram_size); });
    return pages;
}

Services::Names Services::names(Set set) {
    Names names;
    for_each_in(set, [&](Service& service, Set) {
        if (!names.empty()) {
            names.push_back(',');
        }
        names.append(std::string_view{service.name()});
    });
    return names;
}

Service* Services::find(std::string_view name) const {
    const auto* found =
        std::ranges::find_if(list_, [&](Service* each) { return each->name() == name; });
    return found != list_.end() ? *found : nullptr;
}

bool Services::change_to(Set wanted, Hypervisor& hypervisor) {
    bool enough_memory = true;
    for_each_in(wanted & ~started_, [&](Service& service, Set own) {
        enough_memory = enough_memory && service.start(hypervisor);
        started_ |= enough_memory ? own : 0;
    });
    if (enough_memory) {
        for_each_in(on_ & ~wanted, [](Service& service, Set) { service.stop(); });
        for_each_in(wanted & ~on_, [](Service& service, Set) { service.begin(); });
        on_ = wanted;
        list_.clear();
        for_each_in(on_, [&](Service& service, Set) { list_.push_back(&service); });
    }
    return enough_memory;
}

Services::Set Services::follow(Cpu& cpu, Set joined) const {
    for_each_in(joined & ~on_, [&](Service& service, Set) { service.leave(cpu); });
    for_each_in(on_ & ~joined, [&](Service& service, Set) { service.join(cpu); });
    return on_;
}

} // namespace uw
