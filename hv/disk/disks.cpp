#include "hv/disk/disks.hpp"

#include "hv/base/clock.hpp"

#include <algorithm>
#include <utility>

namespace uw::disk {

std::optional<Disks::Numbers> Disks::add(Mediator& mediator, Numbers counts, UwDisk first) {
    const Numbers after{next_.device + counts.device, next_.slot + counts.slot};
    if (after.device > max_devices || after.slot > max_requests) {
        return std::nullopt;
    }
    mediators_.push_back(&mediator);
    for (u32 index = 0; index < counts.device; ++index) {
        devices_.push_back({&mediator, {first.function, first.port + index}});
    }
    return std::exchange(next_, after);
}

u32 Disks::add_device(Mediator& mediator, UwDisk place) {
    if (std::ranges::count(mediators_, &mediator) == 0) {
        mediators_.push_back(&mediator);
    }
    devices_.push_back({&mediator, place});
    return next_.device++;
}

std::optional<u32> Disks::device_at(UwDisk place) const {
    const Device* found = std::ranges::find_if(devices_, [&](const Device& each) {
        return each.place.function == place.function && each.place.port == place.port;
    });
    return found != devices_.end() ? std::optional<u32>{found - devices_.begin()} : std::nullopt;
}

bool Disks::is_mediated(u32 pci_function) const {
    return std::ranges::any_of(
        devices_, [&](const Device& each) { return each.place.function == pci_function; });
}

void Disks::read_as_guest(OwnRequest& request) {
    redirector() != nullptr ? redirector()->read_as_guest(request) : submit(request);
}

std::string_view Disks::take_warning(u64 end_of_ram) {
    if (!has_had_client_ || std::exchange(has_warned_, true)) {
        return {};
    }
    if (mediators_.empty()) {
        return "no disk controller is mediated, so no disk request will be seen";
    }
    if (has_unmediated_) {
        return "a disk controller cannot be mediated, so its requests will not be seen";
    }
    const auto falls_short = [&](const Mediator* each) { return each->reach() < end_of_ram; };
    return std::ranges::any_of(mediators_, falls_short)
               ? "a disk controller cannot reach all RAM, so `cache` and a request's `space` can "
                 "be wrong"
               : "";
}

void Disks::submit(Request& request) {
    request.issued = now();
    request.next_stage = 0;
    request.seen_by = 0;
    release(request, Verdict::pass);
}

void Disks::submit_piece(Request& piece) {
    piece.is_piece = true;
    piece.next_stage = static_cast<size_t>(Stage::redirect);
    release(piece, Verdict::pass);
}

void Disks::release(Request& request, Verdict verdict) {
    while (verdict == Verdict::pass && request.next_stage < clients_.size()) {
        const size_t stage = request.next_stage++;
        if (clients_[stage] != nullptr) {
            request.seen_by |= bit(stage);
            verdict = clients_[stage]->submitted(request);
        }
    }
    if (verdict != Verdict::hold) {
        request.mediator->carry_out(request, verdict);
    }
}

void Disks::end(CpuId cpu, Request& request, bool succeeded) {
    const u32 seen_by = std::exchange(request.seen_by, 0);
    for (size_t stage = 0; (seen_by >> stage) != 0; ++stage) {
        if ((seen_by & bit(stage)) != 0 && clients_[stage] != nullptr) {
            clients_[stage]->ended(cpu, request, succeeded);
        }
    }
}

void Disks::poll_by(Ticks time) {
    poll_due_ = std::min(poll_due_.load(), time);
    alarm_(time);
}

void Disks::look() {
    if (const Ticks due = poll_due_; due > now()) {
        if (due != never) {
            alarm_(due);
        }
        return;
    }
    const Locked locked(lock);
    poll_due_ = never;
    for (Mediator* mediator : mediators_) {
        mediator->poll();
    }
    for (Client* client : clients_) {
        if (client != nullptr) {
            client->poll();
        }
    }
}

} // namespace uw::disk
