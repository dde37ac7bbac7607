// The hypervisor's own requests, and the steps of a discard. The data goes through one page, so
// that the device needs no way into the rest of the hypervisor's memory.
#include "hv/disk/queued/mediator.hpp"

namespace uw::disk {
namespace {

using Kind = OwnRequest::Kind;

constexpr u64 patience_seconds = 31; // A disk may have to spin up.

bool moves_data(const OwnRequest& request) {
    return request.kind == Kind::read || request.kind == Kind::write;
}

} // namespace

void QueuedMediator::submit(OwnRequest& request) {
    request.append_to(waiting_);
    around_.disks.poll_by(0);
}

void QueuedMediator::errand_ended(bool succeeded) {
    if (is_errand_out_) {
        errand_outcome_ = succeeded;
    }
}

void QueuedMediator::run_errands() {
    if (errand_outcome_) {
        finish_errand(*errand_outcome_);
    } else if (has_errand() && now() > errand_deadline_) {
        reset_device();
        finish_errand(false);
    }
    if (!has_errand()) {
        choose_errand();
    }
    if (!has_errand() || is_errand_out_ || !prepare_for_errand()) {
        return;
    }
    is_errand_out_ = true;
    note_progress();
    if (own_ != nullptr) {
        start_own();
        return;
    }
    const Request& request = step_->request;
    const size_t unit = unit_of(request.device);
    const unsigned shift = units_[unit].shift;
    start({Errand::Kind::discard, unit, request.sector >> shift, request.sectors >> shift});
}

void QueuedMediator::choose_errand() {
    errand_deadline_ = now() + around_.clock.seconds(patience_seconds);
    if (waiting_ != nullptr) {
        own_ = std::exchange(waiting_, waiting_->next);
        own_done_ = 0;
    } else if (in(Stage::step_due) != 0) {
        step_ = &around_.transfers.first_of(in(Stage::step_due));
        move(*step_, Stage::step_sent);
    }
}

// The next ones that lie within one page of the disk.
Range QueuedMediator::own_sectors() const {
    const u64 first = own_->sector + own_done_;
    return {first, std::min(own_->buffer.size() / sector_size - own_done_,
                            sectors_a_page - first % sectors_a_page)};
}

// A part of a block can be read, but not written.
void QueuedMediator::start_own() {
    const size_t unit = unit_of(own_->device);
    const unsigned shift = units_[unit].shift;
    const Range sectors = own_sectors();
    const u64 block = sectors.start >> shift;
    const u32 blocks = ((sectors.end() + low_bits(shift)) >> shift) - block;
    if (own_->kind == Kind::measure) {
        own_->sector = units_[unit].sectors;
        errand_ended(own_->sector != 0);
    } else if (own_->kind == Kind::flush) {
        start({Errand::Kind::flush, unit, 0, 0});
    } else if (sectors.start >= units_[unit].sectors || sectors.end() > units_[unit].sectors ||
               (own_->kind == Kind::write && blocks << shift != sectors.size)) {
        errand_ended(false);
    } else if (own_->kind == Kind::read) {
        start({Errand::Kind::read, unit, block, blocks});
    } else {
        std::memcpy(page_.data(), &own_->buffer[own_done_ * sector_size],
                    sectors.size * sector_size);
        start({Errand::Kind::write, unit, block, blocks});
    }
}

void QueuedMediator::finish_errand(bool succeeded) {
    is_errand_out_ = false;
    errand_outcome_.reset();
    note_progress();
    if (step_ != nullptr) {
        conclude(*std::exchange(step_, nullptr), succeeded);
    }
    if (own_ == nullptr) {
        return;
    }
    if (succeeded && moves_data(*own_)) {
        const Range sectors = own_sectors();
        const u64 skipped = sectors.start & low_bits(units_[unit_of(own_->device)].shift);
        if (own_->kind == Kind::read) {
            std::memcpy(&own_->buffer[own_done_ * sector_size], &page_[skipped * sector_size],
                        sectors.size * sector_size);
        }
        own_done_ += sectors.size;
        if (own_sectors().size != 0) {
            return;
        }
    }
    std::exchange(own_, nullptr)->owner->own_request_ended(succeeded);
}

} // namespace uw::disk
