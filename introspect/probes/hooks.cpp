#include "introspect/probes/hooks.hpp"

#include "hv/hypervisor.hpp"
#include "hv/orders/range_job.hpp"

namespace uw::probes {
namespace {

using orders::Source;

struct WireEntry {
    u64 first;
    u64 second;
    u64 value;
};

bool is_valid(const orders::AddHook& wanted) {
    const bool is_fault = wanted.address < x86::exception_vectors &&
                          (bit(wanted.address) & x86::repeatable_faults) != 0;
    return wanted.group <= low_bits(32) && Program::is_valid(wanted.program) &&
           (wanted.source != Source::exception || is_fault);
}

} // namespace

Hook* Hooks::find(u64 id) const {
    Hook* const* found = std::ranges::find(all_, id, &Hook::id);
    return found != all_.end() && !(*found)->is_retired ? *found : nullptr;
}

bool Hooks::has_group(u64 group, u64 newest_hook) const {
    return std::ranges::any_of(all_, [&](const Hook* each) {
        return each->group == group && each->id <= newest_hook && !each->is_retired;
    });
}

Outcome Hooks::add(u64 id, const orders::AddHook& wanted) {
    const auto paging = paging_of(wanted.root, wanted.levels);
    if (!paging || !is_valid(wanted)) {
        return Outcome::bad_value;
    }
    if (all_.full()) {
        return Outcome::no_memory;
    }
    void* memory = !spare_.empty() ? spare_.pop_back()
                                   : hypervisor_.pool.take_pages(pages_for(sizeof(Hook))).data();
    if (memory == nullptr) {
        return Outcome::no_memory;
    }
    Hook* hook = new (memory) Hook(*this, id, wanted, *paging, hypervisor_.clock);
    Outcome outcome = Outcome::done;
    hypervisor_.doorbells.stop_the_world(boot_cpu, [&] {
        if (hook->source <= Source::returning) {
            outcome = breakpoints_.add(*hook, {wanted.address}, {wanted.physical}, *paging);
        }
        outcome == Outcome::done ? all_.push_back(hook) : spare_.push_back(hook);
        follow_sources();
    });
    return outcome;
}

void Hooks::follow_sources() {
    hypervisor_.doorbells.ask_all_cpus(Request::reconfigure);
    const bool wants_disks = std::ranges::count(all_, Source::disk, &Hook::source) != 0;
    if (std::exchange(is_disk_client_, wants_disks) != wants_disks) {
        wants_disks ? hypervisor_.disks.join(disk::Stage::probe, *this)
                    : hypervisor_.disks.leave(disk::Stage::probe);
    }
}

Outcome Hooks::obey(Order& order) {
    const Outcome outcome = order.offer<orders::Question, orders::Decide>(questions_);
    if (outcome == Outcome::unknown_order) {
        return order
            .offer<orders::LiftHooks, orders::HookCounts, orders::PutEntries, orders::Entries>(
                *this);
    }
    const Locked locked(hypervisor_.disks.lock);
    poll();
    return outcome;
}

Outcome Hooks::carry_out(const orders::RemoveProbe& wanted, Order& order) {
    Hook* hook = find(wanted.probe);
    if (hook == nullptr) {
        return Outcome::bad_value;
    }
    hook->has_host = false;
    hook->is_retired = !hook->is_lasting;
    const Outcome outcome = order.answer(orders::RemoveProbe::Answer{.hits = hook->hits});
    keep_house();
    return outcome;
}

Outcome Hooks::carry_out(const orders::LiftHooks& wanted, Order& order) {
    u64 count = 0;
    for (Hook* hook : all_) {
        if (hook->group == wanted.group && hook->id >= wanted.first && hook->id <= wanted.last) {
            hook->has_host = false;
            count += hook->is_retired.exchange(true) ? 0 : 1;
        }
    }
    keep_house();
    return order.answer(orders::LiftHooks::Answer{.count = count});
}

Outcome Hooks::carry_out(const orders::HookCounts& wanted, Order& order) {
    const Hook* hook = find(wanted.probe);
    return hook == nullptr ? Outcome::bad_value
                           : order.answer(orders::HookCounts::Answer{
                                 hook->hits, hook->matches, hook->missed, hook->unanswered});
}

Outcome Hooks::carry_out(const orders::PutEntries& wanted, Order&) {
    if (!has_group(wanted.group) || wanted.table >= Tables::frames ||
        wanted.entries.size() % sizeof(WireEntry) != 0) {
        return Outcome::bad_value;
    }
    for (size_t at = 0; at < wanted.entries.size(); at += sizeof(WireEntry)) {
        WireEntry entry{};
        std::memcpy(&entry, &wanted.entries[at], sizeof entry);
        const Table::Key key{static_cast<u32>(wanted.group), static_cast<u32>(wanted.table),
                             entry.first, entry.second};
        if (!tables_.of(wanted.table).put(key, entry.value)) {
            return Outcome::no_memory;
        }
    }
    return Outcome::done;
}

Outcome Hooks::carry_out(const orders::Entries& wanted, Order& order) {
    StaticVector<u64, orders::Entries::Answer::max_entries> numbers;
    const auto next = tables_.of(wanted.table).scan(wanted.cursor, [&](const Table::Entry& each) {
        return each.key.group != wanted.group || each.key.table != wanted.table ||
               (numbers.push_back(each.key.first) && numbers.push_back(each.key.second) &&
                numbers.push_back(each.value));
    });
    return order.answer(
        orders::Entries::Answer{next.value_or(0), {numbers.begin(), numbers.end()}});
}

void Hooks::host_gone() {
    for (Hook* hook : all_) {
        hook->has_host = false;
        hook->is_retired = hook->is_retired || !hook->is_lasting;
    }
    keep_house();
}

void Hooks::keep_house() {
    questions_.expire();
    {
        const Locked locked(hypervisor_.disks.lock);
        poll();
    }
    if (!breakpoints_.trusts_tables()) {
        return; // Until the rollback has ended.
    }
    if (breakpoints_.has_lost_any() || std::ranges::any_of(all_, [&](const Hook* each) {
            return each->is_retired && !questions_.needs(*each);
        })) {
        hypervisor_.doorbells.stop_the_world(boot_cpu, [this] { remove_retired(); });
    }
}

void Hooks::remove_retired() {
    breakpoints_.remove_lost();
    lacks_room_ = false;
    all_.erase_if([&](Hook* hook) {
        const bool goes = hook->is_retired && !questions_.needs(*hook);
        if (goes) {
            breakpoints_.remove(*hook);
            spare_.push_back(hook);
        }
        return goes;
    });
    const auto is_orphan = [&](const Table::Key& key) {
        return !has_group(key.group) || (key.table == Tables::frames &&
                                         find(key.second / Tables::entries_a_frame) == nullptr);
    };
    tables_.given.erase_if(is_orphan);
    tables_.learned.erase_if(is_orphan);
    follow_sources();
}

bool Hooks::remember(size_t moment) {
    Moment& kept = moments_[moment];
    kept.newest_hook = all_.empty() ? 0 : all_[all_.size() - 1]->id;
    return questions_.remember(moment) && !tables_.learned.scan(0, [&](const Table::Entry& each) {
        return kept.learned.add(hypervisor_.pool, each);
    });
}

// A group that is newer than the moment has nothing to go back to, and keeps what it has.
void Hooks::recall(size_t moment) {
    const Moment& kept = moments_[moment];
    const auto goes_back = [&](const Table::Key& key) {
        return key.table == Tables::frames || has_group(key.group, kept.newest_hook);
    };
    tables_.learned.erase_if(goes_back);
    kept.learned.for_each([&](const Table::Entry& each) {
        if (goes_back(each.key)) {
            tables_.learned.put(each.key, each.value);
        }
    });
    questions_.recall(moment);
}

void Hooks::forget(size_t moment) {
    moments_[moment].newest_hook = 0;
    moments_[moment].learned.clear(hypervisor_.pool);
    questions_.forget(moment);
}

} // namespace uw::probes
