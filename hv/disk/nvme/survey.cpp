// Finds a controller's namespaces, before the guest runs. Only here is the device waited for.
#include "hv/disk/nvme/nvme.hpp"

namespace uw::disk::nvme {
namespace {

constexpr u64 patience_seconds = 60;
constexpr size_t least_pairs = 3; // For the admin queue, one of the guest's, and the hypervisor's.
constexpr unsigned sector_shift = std::countr_zero(sector_size);

template <class T>
T field_at(std::span<const u8> page, size_t offset) {
    T value;
    std::memcpy(&value, &page[offset], sizeof value);
    return value;
}

} // namespace

template <class Done>
bool Nvme::await(Done done) {
    const Ticks deadline = now() + around_.clock.seconds(patience_seconds);
    while (!done()) {
        if (device_.has_failed() || now() > deadline) {
            return false;
        }
        relax();
    }
    return true;
}

bool Nvme::take_over(u32 pci_function, u64 size) {
    if (!device_.is_usable()) {
        return false;
    }
    const bool is_fit = await([&] {
                            Completion none{};
                            device_.take(Device::admin_pair, none);
                            static_cast<void>(device_.advance());
                            return device_.run();
                        }) &&
                        device_.pairs() >= least_pairs &&
                        reg::doorbells + 2 * device_.pairs() * device_.doorbell_stride() <= size &&
                        find_namespaces();
    device_.reset();
    if (!await([&] { return device_.advance(); }) || !is_fit) {
        return false;
    }
    for (size_t unit = 0; unit < units_.size(); ++unit) {
        units_[unit].device = around_.disks.add_device(*this, {pci_function, namespaces_[unit].id});
    }
    return true;
}

bool Nvme::identify(u32 subject, u32 name_space) {
    device_.send(Device::admin_pair, {.opcode = admin::identify,
                                      .name_space = name_space,
                                      .first_page = address_of(errand_page().data()),
                                      .word_10 = subject});
    device_.ring(Device::admin_pair);
    Completion completion{};
    return await([&] { return device_.take(Device::admin_pair, completion); }) &&
           completion.status() == Status::success;
}

// Version 1.0 has no list of them, and hardly a drive of that age has more than the first.
bool Nvme::find_namespaces() {
    std::array<u32, Disks::max_devices + 1> ids{1};
    if (identify(identity::of_active_namespaces, 0)) {
        ids = field_at<decltype(ids)>(errand_page(), 0);
    }
    const std::span active{ids.begin(), std::ranges::find(ids, 0)};
    return !active.empty() && active.size() <= around_.disks.devices_left() &&
           std::ranges::all_of(active, [&](u32 id) { return describe(id); });
}

// Metadata would take DMA of its own.
bool Nvme::describe(u32 name_space) {
    if (!identify(identity::of_namespace, name_space)) {
        return false;
    }
    const u8 chosen = field_at<u8>(errand_page(), identity::chosen_format);
    const u8 index = identity::format_index.get(chosen);
    const u32 format = field_at<u32>(errand_page(), identity::formats + index * sizeof(u32));
    const unsigned shift = identity::block_shift.get(format) - sector_shift;
    return identity::upper_format_index.get(chosen) == 0 &&
           identity::metadata_size.get(format) == 0 && shift <= page_shift - sector_shift &&
           namespaces_.push_back({name_space, index}) &&
           units_.push_back({0, shift, field_at<u64>(errand_page(), identity::blocks) << shift});
}

} // namespace uw::disk::nvme
