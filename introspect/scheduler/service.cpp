#include "introspect/scheduler/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::scheduler {

using disk::Verdict;

bool SchedulerService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    return std::ranges::all_of(anticipators_, [&](Anticipator*& each) {
        each = each != nullptr ? each : hypervisor.pool.make<Anticipator>(hypervisor.clock);
        return each != nullptr;
    });
}

void SchedulerService::begin() {
    hypervisor_->disks.join(disk::Stage::schedule, *this);
}

void SchedulerService::stop() {
    hypervisor_->disks.leave(disk::Stage::schedule);
    for (Anticipator* anticipator : anticipators_) {
        while (!anticipator->is_empty()) {
            release(anticipator->evict());
        }
        anticipator->forget_disk();
    }
}

Verdict SchedulerService::submitted(disk::Request& request) {
    Anticipator& anticipator = *anticipators_[request.device];
    if (!anticipator.arrive({request.slot, processes_.space_on(request.cpu).id, request.sector,
                             request.sectors, request.op == disk::Op::read, now()})) {
        return Verdict::pass;
    }
    requests_[request.slot] = &request;
    const auto job = anticipator.next(now());
    if (job && job->tag == request.slot) {
        return Verdict::pass;
    }
    if (job) {
        release(*job);
    }
    hypervisor_->disks.poll_by(anticipator.deadline());
    return Verdict::hold;
}

// The next request goes from `poll`, once the mediator has done with this one.
void SchedulerService::ended(CpuId, const disk::Request& request, bool) {
    Anticipator& anticipator = *anticipators_[request.device];
    anticipator.end(request.slot, now());
    if (!anticipator.is_empty()) {
        hypervisor_->disks.poll_by(0);
    }
}

void SchedulerService::poll() {
    for (Anticipator* anticipator : anticipators_) {
        if (const auto job = anticipator->next(now())) {
            release(*job);
        }
        hypervisor_->disks.poll_by(anticipator->deadline());
    }
}

void SchedulerService::release(const Anticipator::Job& job) {
    hypervisor_->disks.release(*requests_[job.tag], Verdict::pass);
}

} // namespace uw::scheduler
