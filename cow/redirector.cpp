// Which requests are redirected, and when.
#include "cow/redirector.hpp"

namespace uw::cow {

using disk::Op, disk::Verdict;

void Redirector::set_gate(Gate gate) {
    gate_ = gate;
    is_full_ = false;
    if (!queue_.empty()) {
        disks_.poll_by(0);
    }
}

bool Redirector::is_amid_request() const {
    return std::ranges::any_of(
        queue_, [](const Task* task) { return task->request != nullptr && task->has_begun; });
}

bool Redirector::admit_dma(CpuId cpu, std::span<const Range> memory) {
    return memory_.keep_for_device(cpu, memory);
}

bool Redirector::is_forbidden(const disk::Request& request) {
    const bool is_unknown = request.op == Op::other;
    if (is_unknown && (overlay_.depth() != 0 || layout_.has_scratch_on(request.device))) {
        reporter_.alert(request.cpu, AlertKind::disk_refused,
                        "a disk command was refused, since it might change a checkpoint or the "
                        "scratch partition",
                        request.command);
        return true;
    }
    if (request.op == Op::write &&
        layout_.touches_scratch(request.device, {request.sector, request.sectors})) {
        reporter_.alert(request.cpu, AlertKind::disk_refused,
                        "the guest wrote to the scratch partition, in vain", request.sector);
        return true;
    }
    return request.sector + request.sectors > bit(Overlay::sector_bits);
}

Verdict Redirector::submitted(disk::Request& request) {
    Task& task = tasks_[request.slot];
    task = {.request = &request,
            .is_write = request.op == Op::write,
            .next = {request.device, request.sector},
            .sectors = request.sectors,
            .region = {},
            .more_regions = request.memory.data()};
    const Verdict verdict = !is_at_disk_ && may_run(task) ? work(task) : Verdict::hold;
    if (verdict == Verdict::hold) {
        queue_.push_back(&task);
    }
    return verdict;
}

void Redirector::ended(CpuId, const disk::Request& request, bool) {
    const Task& task = tasks_[request.slot];
    in_pieces_[request.slot] = false;
    at_disk_ = at_disk_ == &task ? nullptr : at_disk_;
    dequeue(task);
}

void Redirector::read(disk::OwnRequest& request, size_t layers, Task& task) {
    task = {.own = &request,
            .layers = layers,
            .has_begun = true,
            .next = {request.device, request.sector},
            .sectors = request.buffer.size() / disk::sector_size,
            .region = {address_of(request.buffer.data()), request.buffer.size()}};
    queue_.push_back(&task);
    disks_.poll_by(0);
}

void Redirector::read_as_guest(disk::OwnRequest& request) {
    if (service_task_.own == nullptr) {
        read(request, most_checkpoints, service_task_);
    } else {
        request.next = std::exchange(service_reads_, &request);
    }
}

void Redirector::poll() {
    while (!is_at_disk_) {
        Task* const* next =
            std::ranges::find_if(queue_, [&](const Task* task) { return may_run(*task); });
        if (next == queue_.end()) {
            return;
        }
        Task& task = **next;
        if (const Verdict verdict = work(task); verdict != Verdict::hold) {
            end(task, verdict);
        }
    }
}

bool Redirector::may_run(const Task& task) const {
    if (task.request == nullptr || gate_ == Gate::shut) {
        return gate_ != Gate::shut;
    }
    return !is_full_ && (gate_ == Gate::open || task.has_begun || task.request->is_piece);
}

void Redirector::dequeue(const Task& task) {
    if (Task** found = std::ranges::find(queue_, &task); found != queue_.end()) {
        std::rotate(found, found + 1, queue_.end());
        queue_.pop_back();
    }
}

Verdict Redirector::work(Task& task) {
    if (const auto verdict = task.has_begun || task.has_failed ? std::nullopt : begin(task)) {
        return *verdict;
    }
    while (task.sectors != 0 && !task.has_failed) {
        task.is_write ? write_some(task) : read_some(task);
        if (is_at_disk_ || !may_run(task)) {
            return Verdict::hold;
        }
    }
    return task.has_failed ? Verdict::fail : Verdict::complete;
}

// Empty if the data is to be moved here. All is judged only now, since a checkpoint may have been
// taken while the request waited.
std::optional<Verdict> Redirector::begin(Task& task) {
    const disk::Request& request = *task.request;
    if (is_forbidden(request)) {
        return Verdict::fail;
    }
    if (request.op == Op::other) {
        sizes_[request.device] = 0; // It may change that.
    }
    if (request.op != Op::read && request.op != Op::write) {
        return Verdict::pass;
    }
    if (!request.is_piece) {
        // Neither DMA nor a copy from the overlay is stopped by a seal.
        if (!task.is_write && !memory_.keep_for_device(request.cpu, request.memory)) {
            is_full_ = true;
            return Verdict::hold;
        }
        if (!concerns(task)) {
            return Verdict::pass;
        }
    }
    if (request.memory.empty()) {
        in_pieces_[request.slot] = true;
        return Verdict::in_pieces;
    }
    // A write past the end must fail now, or the commit would.
    if (task.is_write && sizes_[request.device] == 0) {
        go_to_disk(task, Kind::measure, task.next, std::span{buffer_}.first(disk::sector_size),
                   &Redirector::note_size);
        return Verdict::hold;
    }
    if (task.is_write && request.sector + request.sectors > sizes_[request.device]) {
        return Verdict::fail;
    }
    task.has_begun = true;
    return std::nullopt;
}

bool Redirector::concerns(const Task& task) const {
    const Range sectors{task.next.sector, task.sectors};
    if (!task.is_write) {
        return layout_.touches_scratch(task.next.device, sectors) ||
               overlay_.has_any(task.next.device, sectors);
    }
    const Layout::Run run = layout_.run_at(task.next);
    return overlay_.depth() != 0 && (run.use != Layout::Use::exempt || run.sectors < task.sectors);
}

void Redirector::end(Task& task, Verdict verdict) {
    dequeue(task);
    if (task.request != nullptr) {
        disks_.release(*task.request, verdict);
        return;
    }
    disk::OwnRequest::Owner* owner = std::exchange(task.own, nullptr)->owner;
    if (service_reads_ != nullptr && service_task_.own == nullptr) {
        read_as_guest(*std::exchange(service_reads_, service_reads_->next));
    }
    owner->own_request_ended(verdict == Verdict::complete);
}

} // namespace uw::cow
