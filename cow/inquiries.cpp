#include "cow/inquiries.hpp"

#include <bit>

namespace uw::cow {
namespace {

// A paused guest may have left a disk in the middle of a command.
constexpr u64 disk_patience_seconds = 4;
constexpr unsigned looks_an_order = 512;

// Joins neighbours into runs.
class Runs {
public:
    // With room for all the runs that one block can have.
    bool has_room() const {
        return numbers_.size() + block_sectors <= orders::Changes::Answer::max_runs;
    }

    void add(u64 number) {
        const size_t size = numbers_.size();
        if (size != 0 && numbers_[size - 2] + numbers_[size - 1] == number) {
            ++numbers_[size - 1];
        } else {
            numbers_.push_back(number);
            numbers_.push_back(1);
        }
    }

    std::span<const u64> numbers() const { return {numbers_.begin(), numbers_.size()}; }

private:
    StaticVector<u64, orders::Changes::Answer::max_runs> numbers_;
};

// Each of these two adds what is at or after the cursor, and returns the next cursor, or 0.
u64 add_page(MemoryStore& memory, u64 cursor, Runs& runs) {
    const auto change = memory.change_from({cursor << page_shift});
    if (change && change->differs) {
        runs.add(change->page.value >> page_shift);
    }
    return change ? (change->page.value >> page_shift) + 1 : 0;
}

u64 add_block(const Overlay& overlay, u64 cursor, Runs& runs) {
    const auto entry = overlay.first_from(cursor);
    for (u8 rest = entry ? entry->block.written : 0; entry && rest != 0; rest &= rest - 1) {
        runs.add(entry->key * block_sectors + std::countr_zero(rest));
    }
    return entry ? entry->key + 1 : 0;
}

} // namespace

Outcome Inquiries::carry_out(const orders::Checkpoints&, Order& order) {
    using Answer = orders::Checkpoints::Answer;
    StaticVector<u64, Answer::max_open> open;
    for (size_t layer = 0; const Timeline::Checkpoint& each : timeline_.open()) {
        const u64 age =
            hypervisor_.clock.to_nanoseconds(now() - each.taken) / eventlog::ns_per_wire_tick;
        for (const u64 number : {each.number, age, timeline_.memory.pages_in(layer),
                                 timeline_.overlay.sectors_in(layer), u64{each.has_network}}) {
            open.push_back(number);
        }
        ++layer;
    }
    StaticVector<u64, Answer::max_masters> masters;
    for (size_t index = 0; const PciGuard::Function& function : hypervisor_.pci_guard.functions()) {
        if (timeline_.masters_in_the_way()[index++]) {
            masters.push_back(function.address | function.base_class);
            masters.push_back(function.identity);
        }
    }
    return order.answer(Answer{.open = {open.begin(), open.size()},
                               .is_image = timeline_.is_image(),
                               .impasse = timeline_.impasse(),
                               .scratch_size = timeline_.layout.slots() * page_size,
                               .spilled = timeline_.overlay.spilled() * page_size,
                               .masters = {masters.begin(), masters.size()}});
}

Outcome Inquiries::carry_out(const orders::Changes& wanted, Order& order) {
    if (timeline_.overlay.depth() == 0 || timeline_.is_working()) {
        return timeline_.is_working() ? Outcome::in_use : Outcome::no_checkpoint;
    }
    Runs runs;
    u64 cursor = wanted.cursor;
    for (unsigned looks = 0;
         looks == 0 || (cursor != 0 && runs.has_room() && looks < looks_an_order); ++looks) {
        if (wanted.on_disk) {
            const Locked locked(hypervisor_.disks.lock);
            cursor = add_block(timeline_.overlay, cursor, runs);
        } else {
            cursor = add_page(timeline_.memory, cursor, runs);
        }
    }
    return order.answer(orders::Changes::Answer{.next = cursor, .runs = runs.numbers()});
}

// The layer that a checkpoint pushed, or one past them all for 0.
std::optional<size_t> Inquiries::layer_of(u64 number) const {
    const auto open = timeline_.open();
    const auto found = std::ranges::find(open, number, &Timeline::Checkpoint::number);
    return found != open.end() || number == 0 ? std::optional<size_t>{found - open.begin()}
                                              : std::nullopt;
}

template <class Wanted>
Outcome Inquiries::aim(const Wanted& wanted, RangeJob& job) {
    const auto layer = layer_of(wanted.number);
    if (!layer || timeline_.is_working()) {
        return layer ? Outcome::in_use : Outcome::no_checkpoint;
    }
    if (!wanted.on_disk) {
        ram_.aim(*layer);
        job.read_from(&ram_);
        return Outcome::done;
    }
    const Range addresses{0, bit(Overlay::sector_bits) * disk::sector_size};
    if (wanted.device >= hypervisor_.disks.device_count() ||
        !addresses.contains({wanted.address, wanted.size}) ||
        (wanted.address | wanted.size) % disk::sector_size != 0) {
        return Outcome::bad_value;
    }
    disk_.aim(wanted.device, *layer);
    job.read_from(&disk_);
    return Outcome::done;
}

Outcome Inquiries::carry_out(const orders::ReadKept& wanted, Order& order) {
    const Outcome outcome = aim(wanted, read_);
    return outcome == Outcome::done
               ? read_.start({.address = wanted.address, .size = wanted.size}, order)
               : outcome;
}

Outcome Inquiries::carry_out(const orders::HashKept& wanted, Order& order) {
    const Outcome outcome = aim(wanted, hash_);
    return outcome == Outcome::done ? hash_.start({.address = wanted.address,
                                                   .size = wanted.size,
                                                   .sparse = wanted.sparse,
                                                   .key = wanted.key},
                                                  order)
                                    : outcome;
}

Outcome Inquiries::carry_out(const orders::KeptRegisters& wanted, Order& order) {
    const auto layer = wanted.number != 0 ? layer_of(wanted.number) : std::nullopt;
    if (!layer || wanted.of_cpu >= hypervisor_.cpus.size()) {
        return layer ? Outcome::bad_value : Outcome::no_checkpoint;
    }
    const Cpu::State& state = timeline_.open()[*layer].snapshot.cpu(wanted.of_cpu);
    return order.answer(orders::KeptRegisters::Answer{
        .values =
            std::span{state.registers}.first(state.is_started() ? state.registers.size() : 0)});
}

// The look at the store comes last, since it may give an image up at any time.
Outcome Inquiries::RamSource::read(Physical address, std::span<u8> out) {
    if (!store_.read(layer_, address, out)) {
        return Outcome::not_ram;
    }
    return store_.has_given_up() || (is_past_ && layer_ >= store_.depth()) ? Outcome::no_checkpoint
                                                                           : Outcome::done;
}

void Inquiries::DiskSource::aim(u32 device, size_t layers) {
    device_ = device;
    layers_ = layers;
    is_wanted_ = false;
    give_up_at_ = now() + clock_.seconds(disk_patience_seconds);
}

Outcome Inquiries::DiskSource::read(Physical address, std::span<u8> out) {
    const State state = state_;
    if (state == State::reading) {
        return now() > give_up_at_ ? Outcome::not_quiet : Outcome::busy;
    }
    if (std::exchange(is_wanted_, false)) {
        std::memcpy(out.data(), buffer_.data(), out.size());
        return state == State::succeeded ? Outcome::done : Outcome::disk_error;
    }
    is_wanted_ = true;
    state_ = State::reading;
    give_up_at_ = now() + clock_.seconds(disk_patience_seconds);
    request_ = {disk::OwnRequest::Kind::read, device_, address.value / disk::sector_size,
                std::span{buffer_}.first(out.size()), this};
    const Locked locked(disks_.lock);
    redirector_.read(request_, layers_, task_);
    return Outcome::busy;
}

void Inquiries::DiskSource::own_request_ended(bool succeeded) {
    state_ = succeeded ? State::succeeded : State::failed;
}

} // namespace uw::cow
