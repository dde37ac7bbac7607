#include "introspect/cache/service.hpp"

#include "hv/hypervisor.hpp"

namespace uw::cache {
namespace {

using disk::Op;

// Linux writes a changed page back within 35 seconds.
constexpr u32 ticks_a_turn = 40 * u64{1000} / Cpu::tick_milliseconds;

static_assert(disk::Disks::max_devices <= bit(Frames::device_bits));

} // namespace

CacheService::Parts::Parts(Hypervisor& hypervisor, Sink& sink, Listener& listener, Lives& lives)
    : frames(hypervisor.map, hypervisor.boot.boot_id), runs(sink),
      survey(volumes, hypervisor.pool, listener), swap(lives),
      inference(hypervisor.memory, hypervisor.watches, frames, volumes, runs, swap),
      history(frames, hypervisor.pool) {}

u64 CacheService::pages_needed(u64 ram_size) const {
    return pages_for(sizeof(Parts)) + Frames::pages_needed(ram_size);
}

bool CacheService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    Sink& sink = *this;
    Listener& listener = *this;
    Lives& lives = *this;
    parts_ =
        parts_ != nullptr ? parts_ : hypervisor.pool.make<Parts>(hypervisor, sink, listener, lives);
    if (parts_ == nullptr || !parts_->frames.prepare(hypervisor.pool)) {
        return false;
    }
    const auto watch = hypervisor.watches.add_watcher(*this, Access::write);
    watch_ = watch.value_or(watch_);
    parts_->inference.use(watch_);
    return watch.has_value();
}

void CacheService::begin() {
    hypervisor_->disks.join(disk::Stage::inspect, *this);
}

void CacheService::stop() {
    hypervisor_->disks.leave(disk::Stage::inspect);
    abandon_survey();
    while (!parts_->held.empty()) {
        hypervisor_->disks.release(*parts_->held.pop_back(), disk::Verdict::pass);
    }
    flush(boot_cpu);
    forget_all();
}

void CacheService::forget_all() {
    parts_->history.lose_all();
    parts_->inference.forget_all();
    for (Volume& volume : parts_->volumes) {
        volume.forget(hypervisor_->pool);
    }
    parts_->swap.clear();
    surveyed_ = 0;
}

bool CacheService::remember(size_t moment) {
    const Locked locked(lock_);
    parts_->history.remember(moment);
    return true;
}

// No request is held by now. The disks go back too, so each is surveyed again.
void CacheService::recall(size_t moment) {
    const Locked disks(hypervisor_->disks.lock);
    const Locked locked(lock_);
    if (parts_->history.knows(moment)) {
        parts_->inference.recall(parts_->history, moment);
        parts_->swap.clear();
        surveyed_ = 0;
    } else {
        forget_all();
    }
}

void CacheService::forget(size_t moment) {
    const Locked locked(lock_);
    parts_->history.forget(moment);
}

void CacheService::keep_house() {
    const Locked locked(lock_);
    if (!hypervisor_->pause.holds(boot_cpu)) {
        parts_->inference.age(boot_cpu, ticks_a_turn);
    }
    parts_->runs.flush(boot_cpu);
}

void CacheService::flush(CpuId cpu) {
    const Locked locked(lock_);
    parts_->runs.flush(cpu);
}

disk::Verdict CacheService::submitted(disk::Request& request) {
    if (request.memory.empty() || request.op == Op::other) {
        return disk::Verdict::pass;
    }
    const Locked locked(lock_);
    if (request.op == Op::read) {
        parts_->inference.prepare(request);
    }
    if (const Volume* volume = parts_->volumes.at({request.device, request.sector});
        volume != nullptr && volume->is_swap()) {
        parts_->swap.note(request);
    }
    if (is_surveyed(request.device)) {
        return disk::Verdict::pass;
    }
    parts_->held.push_back(&request);
    if (parts_->held.size() == 1) {
        begin_survey();
    }
    return disk::Verdict::hold;
}

void CacheService::ended(CpuId cpu, const disk::Request& request, bool succeeded) {
    const Locked locked(lock_);
    auto& held = parts_->held;
    if (disk::Request** found = std::ranges::find(held, &request); found != held.end()) {
        const bool was_surveying = found == held.begin();
        held.remove(*found);
        if (was_surveying) {
            abandon_survey();
            begin_survey();
        }
        return;
    }
    if (request.op == Op::write &&
        parts_->survey.depends_on(request.device, {request.sector, request.sectors})) {
        surveyed_ &= ~bit(request.device);
    }
    if (succeeded && request.op != Op::other && !request.memory.empty() &&
        !parts_->inference.finish(cpu, request) && !std::exchange(was_short_of_memory_, true)) {
        hypervisor_->reporter.alert(cpu, AlertKind::unsupported,
                                    "the pool is full, so `cache` misses evictions: raise `pool`");
    }
}

void CacheService::abandon_survey() {
    parts_->survey.abandon();
    parts_->is_read_wanted = false;
}

// Starts on the first request that is held, if any is.
void CacheService::begin_survey() {
    auto& held = parts_->held;
    while (!held.empty() && is_surveyed(held[0]->device)) {
        disk::Request& request = *held[0];
        held.remove(held[0]);
        hypervisor_->disks.release(request, disk::Verdict::pass);
    }
    if (!held.empty()) {
        parts_->survey.begin(held[0]->device);
        continue_survey();
    }
}

void CacheService::continue_survey() {
    if (std::exchange(parts_->is_reading, true)) {
        return;
    }
    const Range wanted = parts_->survey.wanted();
    const auto buffer = std::span{parts_->buffer}.first(wanted.size * disk::sector_size);
    parts_->read = {disk::OwnRequest::Kind::read, parts_->held[0]->device, wanted.start, buffer,
                    this};
    parts_->is_read_wanted = true;
    hypervisor_->disks.read_as_guest(parts_->read);
}

void CacheService::own_request_ended(bool succeeded) {
    const Locked locked(lock_);
    Survey& survey = parts_->survey;
    parts_->is_reading = false;
    if (parts_->held.empty()) {
        return;
    }
    if (std::exchange(parts_->is_read_wanted, false)) {
        survey.take(succeeded ? parts_->read.buffer : Bytes{});
    }
    if (survey.wanted().size != 0) {
        continue_survey();
    } else {
        surveyed_ |= bit(parts_->held[0]->device);
        begin_survey();
    }
}

Verdict CacheService::before_access(CpuId cpu, Physical address, Access, Origin origin) {
    if (origin == Origin::hypervisor) {
        return Verdict::allow;
    }
    Vcpu& vcpu = hypervisor_->cpus[cpu]->vcpu();
    const Writer writer =
        origin == Origin::guest ? find_writer(vcpu, hypervisor_->memory, address) : Writer{};
    Inference::Next next{};
    {
        const Locked locked(lock_);
        next = parts_->inference.first_write(cpu, address, writer);
    }
    if (next == Inference::Next::emulate &&
        !emulate_clear(vcpu, writer, hypervisor_->memory, address, watch_)) {
        const Locked locked(lock_);
        parts_->inference.give_up(cpu, address);
    }
    return next == Inference::Next::step ? Verdict::allow : Verdict::handled;
}

void CacheService::after_write(CpuId cpu, Physical page) {
    const Locked locked(lock_);
    parts_->inference.stepped(cpu, page);
}

void CacheService::take(CpuId cpu, const Runs::Run& run) {
    const auto [device, sector] = run.first;
    if (const auto* cause = std::get_if<Cause>(&run.kind)) {
        hypervisor_->reporter.emit(cpu, eventlog::CacheEvict{device, sector, run.pages, *cause});
    } else if (const auto* op = std::get_if<Promotion>(&run.kind)) {
        hypervisor_->reporter.emit(cpu, eventlog::CachePromote{device, sector, run.pages, *op});
    }
}

SwapOwners::Process CacheService::running_on(CpuId cpu) {
    const processes::Space space =
        processes_.is_on() ? processes_.space_on(cpu) : processes::Space{};
    return {space.id, space.first.root};
}

bool CacheService::has_exited(SwapOwners::Process process) {
    return processes_.is_on() && processes_.tracker().id_at(process.root) != process.id;
}

void CacheService::found(const Volume& volume) {
    constexpr std::array<std::string_view, 4> unknowns{"", "journal", "liveness",
                                                       "journal,liveness"};
    const bool is_whole = volume.sectors.size == Volume::whole_disk;
    hypervisor_->reporter.emit(
        Cpu::current().id(),
        eventlog::CacheVolume{
            .device = volume.device,
            .sector = volume.sectors.start,
            .sectors = is_whole ? 0 : volume.sectors.size,
            .content = volume.content,
            .unknown =
                unknowns[(volume.knows_journal ? 0 : 1) + (volume.groups.size() != 0 ? 0 : 2)],
        });
}

} // namespace uw::cache
