// Makes requests of the commands in the guest's I/O queues.
#include "hv/disk/nvme/nvme.hpp"

namespace uw::disk::nvme {
namespace {

constexpr u64 data_alignment = 4;

// Most pages are whole, and lie in the bank of the one before. Returns how many in a row do.
[[gnu::noinline]] size_t take_plain_pages(Transfer& transfer, const volatile u64* list,
                                          size_t count) {
    const Range starts{transfer.bank.start,
                       transfer.bank.size - std::min(transfer.bank.size, page_size - 1)};
    const std::span<Range> room = transfer.regions.room();
    size_t taken = 0;
    for (const size_t most = std::min(count, room.size()); taken != most; ++taken) {
        const u64 page = list[taken];
        if (page % page_size != 0 || !starts.contains(page)) [[unlikely]] {
            break;
        }
        room[taken] = {page, page_size};
    }
    transfer.regions.grow(taken);
    return taken;
}

} // namespace

size_t Nvme::unit_named(u32 name_space) const {
    return std::ranges::find(namespaces_, name_space, &Namespace::id) - namespaces_.begin();
}

// What a command that is not listed does with memory cannot be known, so it never runs.
void Nvme::take_io(Transfer& transfer, const Command& command) {
    Request& request = transfer.request;
    const bool flushes_all = command.opcode == io::flush && command.name_space == all_namespaces;
    const size_t unit = flushes_all ? 0 : unit_named(command.name_space);
    if (unit == units_.size()) {
        reply(transfer, Status::invalid_namespace);
        return;
    }
    const unsigned shift = units_[unit].shift;
    const u32 sectors = command.blocks() << shift;
    u64 size = 0;
    switch (command.opcode) {
    case io::read:
    case io::write:
        size = sectors * sector_size;
        [[fallthrough]];
    case io::write_zeroes:
        if (!Range{0, units_[unit].sectors >> shift}.contains(
                {command.block(), command.blocks()})) {
            reply(transfer, Status::out_of_range);
            return;
        }
        request.op = command.opcode == io::read ? Op::read : Op::write;
        request.sector = command.block() << shift;
        request.sectors = sectors;
        request.is_blank = size == 0;
        break;
    case io::flush:
        request.op = Op::flush;
        break;
    case io::compare: // It changes nothing, but the disk need not hold what the guest wrote.
        size = sectors * sector_size;
        break;
    case io::write_uncorrectable:
        break;
    case io::verify:
        pass(transfer);
        return;
    case io::manage_dataset:
        take_extents(transfer, command, unit);
        return;
    default:
        reply(transfer, Status::invalid_opcode);
        return;
    }
    if (take_pages(transfer, command, size)) {
        ask_clients(transfer, unit);
    }
}

// All but deallocation is mere advice.
[[gnu::noinline]] void Nvme::take_extents(Transfer& transfer, const Command& command, size_t unit) {
    std::array<Extent, bit(last_extent.width)> storage;
    const auto extents = std::span{storage}.first(last_extent.get(command.word_10) + 1);
    if (!take_pages(transfer, command, extents.size_bytes())) {
        return;
    }
    read_data(transfer, 0, {reinterpret_cast<u8*>(extents.data()), extents.size_bytes()});
    transfer.regions.clear();
    const unsigned shift = units_[unit].shift;
    for (const Extent& extent : extents) {
        if (!Range{0, units_[unit].sectors >> shift}.contains({extent.block, extent.blocks}) ||
            !transfer.add_extent({extent.block << shift, u64{extent.blocks} << shift})) {
            reply(transfer, Status::out_of_range);
            return;
        }
    }
    if ((command.word_11 & deallocate) == 0 || transfer.regions.empty()) {
        reply(transfer, Status::success);
    } else {
        ask_to_discard(transfer, unit);
    }
}

// False if it has answered the command instead.
bool Nvme::take_pages(Transfer& transfer, const Command& command, u64 size) {
    if (size > page_size << largest_transfer_shift) {
        reply(transfer, Status::invalid_field);
        return false;
    }
    if (size != 0 && !follow_pages(transfer, command, size)) {
        refuse_memory(command.first_page);
        reply(transfer, Status::transfer_error);
        return false;
    }
    return true;
}

// Section 4.3. Only the first page and the first list may have an offset, and a list's last entry
// leads to the next list if more than a page remains.
bool Nvme::follow_pages(Transfer& transfer, const Command& command, u64 size) const {
    const GuestMemory& memory = around_.memory;
    const u64 first = std::min(size, page_size - command.first_page % page_size);
    if (command.first_page % data_alignment != 0 ||
        !transfer.add(memory, {command.first_page, first})) {
        return false;
    }
    u64 rest = size - first;
    const auto add_page = [&](u64 page) {
        const u64 part = std::min(rest, page_size);
        rest -= part;
        return page % page_size == 0 && transfer.add(memory, {page, part});
    };
    if (rest <= page_size) {
        return rest == 0 || add_page(command.more_pages);
    }
    for (u64 list = command.more_pages; list % sizeof(u64) == 0;) {
        if (!memory.is_ram(page_at({list}))) {
            return false;
        }
        const volatile u64* entry = pointer_to<u64>(list);
        const volatile u64* last = pointer_to<u64>(page_at({list}).end()) - 1;
        const size_t plain =
            take_plain_pages(transfer, entry, std::min<u64>(last - entry, rest / page_size));
        entry += plain;
        rest -= plain * page_size;
        for (; rest != 0 && (entry != last || rest <= page_size); ++entry) {
            if (!add_page(*entry)) {
                return false;
            }
        }
        list = *last;
        if (rest == 0 || list % page_size != 0) {
            break;
        }
    }
    return rest == 0;
}

} // namespace uw::disk::nvme
