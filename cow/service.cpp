#include "cow/service.hpp"

#include "cow/inquiries.hpp"

namespace uw::cow {

u64 CheckpointService::pages_needed(u64) const {
    return pages_for(sizeof(Timeline)) + pages_for(sizeof(Inquiries));
}

bool CheckpointService::is_in_use() const {
    const Locked locked(hypervisor_->disks.lock);
    return timeline_->layout.has_scratch() || timeline_->depth() != 0 || timeline_->is_working() ||
           timeline_->is_reset_due() || !timeline_->redirector.is_idle();
}

bool CheckpointService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    timeline_ = timeline_ != nullptr ? timeline_ : hypervisor.pool.make<Timeline>(hypervisor);
    if (timeline_ != nullptr && timeline_->prepare()) {
        inquiries_ = hypervisor.pool.make<Inquiries>(hypervisor, *timeline_);
    }
    return inquiries_ != nullptr;
}

void CheckpointService::begin() {
    timeline_->redirector.set_gate(Redirector::Gate::open);
    hypervisor_->disks.redirect_by(timeline_->redirector);
}

void CheckpointService::stop() {
    hypervisor_->disks.leave(disk::Stage::redirect);
}

template <class Operation>
Outcome CheckpointService::carry_out(const Operation& wanted, Order& order) {
    const Outcome outcome = timeline_->begin(wanted);
    Cpu::current().look_by(0);
    return outcome == Outcome::busy ? order.continue_as(*this) : outcome;
}

Outcome CheckpointService::obey(Order& order) {
    const Outcome outcome =
        order.offer<orders::Checkpoint, orders::Rollback, orders::Commit>(*this);
    return outcome != Outcome::unknown_order ? outcome : inquiries_->obey(order);
}

bool CheckpointService::can_advance() {
    return !timeline_->is_working();
}

// The three operations have the same answer.
Outcome CheckpointService::advance(Order& order) {
    const Timeline::Result& result = timeline_->result();
    return result.outcome != Outcome::done
               ? result.outcome
               : order.answer(orders::Commit::Answer{result.number, result.depth, result.pages,
                                                     result.sectors, result.ticks});
}

void CheckpointService::host_gone() {
    timeline_->drop_image();
}

// A tick after the commit, by when its answer has left.
void CheckpointService::keep_house() {
    if (timeline_->is_reset_due() && ++ticks_since_commit_ > 1) {
        hypervisor_->power.reset(boot_cpu, reset_cause_);
    }
    if (timeline_->memory.has_given_up()) {
        Cpu::current().look_by(0);
    }
}

bool CheckpointService::withholds_reset(CpuId cpu, std::string_view cause) {
    const Locked locked(lock_);
    reset_cause_ = cause;
    return timeline_->withhold_reset(cpu);
}

void CheckpointService::look(Cpu& cpu) {
    if (cpu.id() == boot_cpu) {
        cpu.look_by(timeline_->advance());
    }
}

} // namespace uw::cow
