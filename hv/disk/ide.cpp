#include "hv/disk/ide.hpp"

namespace uw::disk {
namespace {

using pci::class_register;
constexpr u32 ide_class = 0x0101;
constexpr u32 has_bus_master = bit(15);
constexpr std::array<u32, 2> native_mode{bit(8), bit(10)};

constexpr std::array<u16, 2> legacy_task{0x1f0, 0x170};
constexpr std::array<u16, 2> legacy_control{0x3f6, 0x376};
constexpr u8 engine_bar = pci::first_bar + 0x10;

constexpr u64 table_pages = pages_for(RegionTable::boundary);

// Where a channel's ports would be after a change to its function's configuration.
IdeChannel::Ports ports_of(pci::Function& function, unsigned index, pci::Change change = {}) {
    const auto value = [&](u8 offset) { return change.applied_to(offset, function.read(offset)); };
    const auto base = [&](u8 bar, u64 size) { return u64{static_cast<u16>(value(bar) & -size)}; };
    const bool is_native = (value(class_register) & native_mode[index]) != 0;
    const u8 task_bar = pci::first_bar + 8 * index;
    return {
        .task = {is_native ? base(task_bar, 8) : legacy_task[index], 8},
        .control = {is_native ? base(task_bar + 4, 4) + 2 : legacy_control[index], 1},
        .engine = {base(engine_bar, 16) + u64{8} * index, 8},
    };
}

std::array<Range, 3> ranges_of(const IdeChannel::Ports& ports) {
    return {ports.task, ports.control, ports.engine};
}

} // namespace

StaticVector<u32, Ide::max_controllers> Ide::find_controllers() {
    StaticVector<u32, max_controllers> found;
    pci::for_each_function([&](pci::Function& function) {
        const u32 kind = function.read(class_register);
        if (pci::full_class.get(kind) == ide_class && (kind & has_bus_master) != 0) {
            found.push_back(function.address());
        }
    });
    return found;
}

u64 Ide::pages_needed() {
    return 2 * find_controllers().size() * pages_for(sizeof(IdeChannel));
}

u64 Ide::dma_pages_needed() {
    const u64 channels = 2 * find_controllers().size();
    return channels == 0 ? 0 : (channels + 1) * table_pages;
}

bool Ide::prepare(PagePool& pool, std::span<u8> tables, const GuestMemory& memory,
                  Reporter& reporter, const Clock& clock) {
    u64 table = (address_of(tables.data()) + RegionTable::boundary - 1) & -RegionTable::boundary;
    for (const u32 address : find_controllers()) {
        pci::PortFunction function(address);
        for (const unsigned index : {0, 1}) {
            const std::span<RegionTable::Descriptor, RegionTable::capacity> storage(
                pointer_to<RegionTable::Descriptor>(table), RegionTable::capacity);
            table += RegionTable::boundary;
            auto* channel = pool.make<IdeChannel>(disks_, reporter, clock, memory, storage);
            if (channel == nullptr ||
                !channel->take_over(ports_of(function, index), address, index)) {
                return false;
            }
            channels_.push_back({address, index, channel});
            trap(channel->ports());
        }
    }
    return true;
}

// The new ports are trapped before the controller answers there.
bool Ide::admit(pci::Function& function, pci::Change change) {
    for (const Channel& channel : channels_) {
        if (channel.function != function.address()) {
            continue;
        }
        const IdeChannel::Ports next = ports_of(function, channel.index, change);
        const auto before = ranges_of(channel.mediator->ports());
        const auto after = ranges_of(next);
        for (size_t at = 0; at < after.size(); ++at) {
            if (after[at].start != before[at].start &&
                (ports_.is_claimed(after[at]) || overlaps(after[at]))) {
                return false;
            }
        }
        trap(next);
    }
    return true;
}

void Ide::follow(pci::Function& function) {
    for (const Channel& channel : channels_) {
        if (channel.function == function.address()) {
            channel.mediator->move_to(ports_of(function, channel.index));
            trap(channel.mediator->ports());
        }
    }
}

void Ide::trap(const IdeChannel::Ports& ports) {
    constexpr Range table = IdeChannel::engine_table;
    for (const Range range :
         {ports.task, ports.control, Range{ports.engine.start + IdeChannel::engine_command, 1},
          Range{ports.engine.start + table.start, table.size}}) {
        ports_.trap(range);
    }
}

bool Ide::overlaps(Range ports) const {
    return std::ranges::any_of(channels_, [&](const Channel& channel) {
        return std::ranges::any_of(ranges_of(channel.mediator->ports()),
                                   [&](Range own) { return own.overlaps(ports); });
    });
}

IdeChannel* Ide::with_data_port(u16 port) const {
    const Channel* found = std::ranges::find(
        channels_, port, [](const Channel& each) { return each.mediator->ports().task.start; });
    return found != channels_.end() ? found->mediator : nullptr;
}

[[gnu::flatten]] bool Ide::answer_at_once(exits::PortAccess access, u64& rax) {
    if (!disks_.lock.try_lock()) {
        return false;
    }
    const bool is_answered = latest_ != nullptr && latest_->answer_at_once(access, rax);
    disks_.lock.unlock();
    return is_answered;
}

// Only the data port is wider than a byte. Any other wide access is taken apart, and the bytes of
// it that are no register of ours go nowhere.
[[gnu::flatten]] std::optional<u32> Ide::read(CpuId cpu, Port port) {
    const Locked locked(disks_.lock);
    if (port.size == 1) {
        return read_byte(cpu, port.number);
    }
    if (IdeChannel* channel = with_data_port(port.number)) {
        return channel->read_data(port.size);
    }
    if (!overlaps(port.range())) {
        return std::nullopt;
    }
    u32 value = 0;
    for (unsigned index = 0; index < port.size; ++index) {
        value |= u32{read_byte(cpu, port.number + index).value_or(0xff)} << (8 * index);
    }
    return value;
}

[[gnu::flatten]] bool Ide::write(CpuId cpu, Port port, u32 value) {
    const Locked locked(disks_.lock);
    if (port.size == 1) {
        return write_byte(cpu, port.number, value);
    }
    if (IdeChannel* channel = with_data_port(port.number)) {
        channel->write_data(value, port.size);
        return true;
    }
    bool is_ours = false;
    for (unsigned index = 0; index < port.size; ++index) {
        is_ours = write_byte(cpu, port.number + index, value >> (8 * index)) || is_ours;
    }
    return is_ours;
}

std::optional<u8> Ide::read_byte(CpuId cpu, u16 port) {
    for (const Channel& each : channels_) {
        IdeChannel& channel = *each.mediator;
        const IdeChannel::Ports& ports = channel.ports();
        if (ports.task.contains(port)) {
            const auto name = static_cast<ata::Register>(port - ports.task.start);
            return name != ata::data ? channel.read_task(cpu, name) : 0xff;
        }
        if (ports.engine.contains(port)) {
            return channel.read_engine(port - ports.engine.start);
        }
        if (ports.control.contains(port)) {
            return channel.read_status(cpu, port);
        }
    }
    return std::nullopt;
}

bool Ide::write_byte(CpuId cpu, u16 port, u8 value) {
    for (const Channel& each : channels_) {
        IdeChannel& channel = *each.mediator;
        const IdeChannel::Ports& ports = channel.ports();
        if (ports.task.contains(port)) {
            latest_ = &channel;
            if (const auto name = static_cast<ata::Register>(port - ports.task.start);
                name != ata::data) {
                channel.write_task(cpu, name, value);
            }
        } else if (ports.engine.contains(port)) {
            channel.write_engine(cpu, port - ports.engine.start, value);
        } else if (ports.control.contains(port)) {
            channel.write_control(cpu, value);
        } else {
            continue;
        }
        return true;
    }
    return false;
}

} // namespace uw::disk
