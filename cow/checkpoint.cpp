// The steps that take a checkpoint.
#include "cow/timeline.hpp"

namespace uw::cow {
namespace {

// Firmware may make a chipset's SMBus controller a bus master, but its driver moves each byte
// itself, and loses nothing when that is switched off.
PciGuard::Set smbus_controllers(std::span<const PciGuard::Function> functions) {
    constexpr u32 smbus_class = 0x0c05;
    const pci::BorrowedPorts ports;
    PciGuard::Set found;
    for (size_t index = 0; const PciGuard::Function& each : functions) {
        found[index++] =
            pci::full_class.get(pci::PortFunction(each.address).read(pci::class_register)) ==
            smbus_class;
    }
    return found;
}

} // namespace

Outcome Timeline::begin(const orders::Checkpoint& wanted) {
    if (is_working() || is_image() || (wanted.image_only && depth() != 0)) {
        return Outcome::in_use;
    }
    if (DirectRegisters::area_size() == 0) {
        return Outcome::unsupported;
    }
    if (impasse_ != Impasse::none) {
        return Outcome::impasse;
    }
    if (depth() == most_checkpoints) {
        return Outcome::too_deep;
    }
    wanted_ = wanted;
    is_image_unwanted_ = false;
    return start(Gate::closing, &Timeline::is_quiet, &Timeline::take_checkpoint);
}

bool Timeline::is_quiet() {
    if (impasse_ != Impasse::none) {
        return true; // There will be no better moment.
    }
    if (!wanted_.image_only && !are_interrupts_quiet(hypervisor_)) {
        return false;
    }
    const Locked locked(hypervisor_.disks.lock);
    const bool are_disks_quiet =
        !redirector.is_at_disk() && !redirector.is_amid_request() &&
        std::ranges::all_of(hypervisor_.disks.mediators(), &disk::Mediator::is_quiet);
    if (are_disks_quiet) {
        redirector.set_gate(Gate::shut);
    }
    return are_disks_quiet;
}

bool Timeline::take_checkpoint() {
    if (impasse_ != Impasse::none) {
        return finish(Outcome::impasse);
    }
    if (room.is_full()) {
        return finish(Outcome::no_memory);
    }
    Checkpoint& checkpoint = checkpoints_[depth()];
    checkpoint.snapshot.save();
    if (const Outcome outcome = wanted_.image_only ? Outcome::done : prepare_interval(checkpoint);
        outcome != Outcome::done) {
        return finish(outcome);
    }
    for (size_t layer = 0; layer < depth(); ++layer) {
        result_.pages += memory.pages_in(layer);
        result_.sectors += overlay.sectors_in(layer);
    }
    result_.number = checkpoint.number = ++last_number_;
    checkpoint.taken = now();
    memory.push();
    if (!wanted_.image_only) {
        report(eventlog::Checkpoint{.network = checkpoint.has_network});
    } else if (is_image_unwanted_) {
        memory.give_up();
    }
    return finish(Outcome::done);
}

// What an outer checkpoint has switched off stays off.
Outcome Timeline::prepare_interval(Checkpoint& checkpoint) {
    const PciGuard::Set before = depth() != 0 ? newest().withheld : PciGuard::Set{};
    const BusMasters masters = judge_masters(wanted_.network, wanted_.switch_off);
    in_the_way_ =
        masters.in_the_way & ~before & ~smbus_controllers(hypervisor_.pci_guard.functions());
    if (in_the_way_.any()) {
        return Outcome::bus_master;
    }
    hypervisor_.flush(boot_cpu);
    const Services& services = hypervisor_.services;
    if (!std::ranges::all_of(services, [&](Service* each) { return each->remember(depth()); })) {
        std::ranges::for_each(services, [&](Service* each) { each->forget(depth()); });
        return Outcome::no_memory;
    }
    checkpoint.has_network = wanted_.network && (depth() == 0 || newest().has_network);
    checkpoint.withheld = masters.withheld | before;
    hypervisor_.pci_guard.withhold_bus(checkpoint.withheld);
    hypervisor_.network.is_withheld = !checkpoint.has_network;
    const Locked locked(hypervisor_.disks.lock);
    overlay.push();
    return Outcome::done;
}

} // namespace uw::cow
