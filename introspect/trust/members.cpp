#include "introspect/trust/members.hpp"

#include "hv/hypervisor.hpp"

namespace uw::trust {
namespace {

using State = Member::State;

// The System V ABI's auxiliary vector.
struct Auxiliary {
    u64 type;
    u64 value;
};
constexpr size_t most_auxiliaries = 24;
constexpr u64 program_headers = 3;
constexpr u64 entry_point = 9;

constexpr u32 user_read = 4; // A page fault's error code.
constexpr unsigned pages_at_once = 64;

} // namespace

Members::Members(Hypervisor& hypervisor, processes::ProcessService& processes,
                 const Manifest& manifest, std::span<CpuState> cpus)
    : frames(hypervisor.memory, hypervisor.watches, *this), hypervisor_(hypervisor),
      processes_(processes), manifest_(manifest), cpus_(cpus) {}

// A root may have gone to another space since.
Member* Members::running_on(CpuId cpu) {
    const processes::Space space = all_.empty() ? processes::Space{} : processes_.space_on(cpu);
    Member* found = std::ranges::find(all_, space.first.root, &Member::root);
    if (space.id == 0 || found == all_.end()) {
        return nullptr;
    }
    if (found->space == 0) {
        found->space = space.id;
        report_start(cpu, *found);
    } else if (found->space != space.id) {
        all_.remove(*found);
        return nullptr;
    }
    return found;
}

bool Members::is_alive(const Member& member) {
    return member.space == 0 || processes_.tracker().id_at(member.root) == member.space;
}

void Members::forget_the_dead() {
    const Locked locked(lock_);
    all_.erase_if([&](const Member& each) { return !is_alive(each); });
}

void Members::add(CpuId cpu, const Member& member) {
    if (Member refused = member; !all_.push_back(member)) {
        end(cpu, refused, "there are too many trusted processes");
    }
}

void Members::start(Cpu& cpu, Virtual vector, u64 pid, bool is_traced) {
    std::array<Auxiliary, most_auxiliaries> given{};
    const std::span bytes{reinterpret_cast<u8*>(given.data()), sizeof given};
    const auto value_of = [&](u64 type) {
        const auto* found = std::ranges::find(given, type, &Auxiliary::type);
        return found != given.end() ? found->value : 0;
    };
    const processes::Space space = processes_.space_on(cpu.id());
    const Locked locked(lock_);
    all_.erase_if([&](const Member& each) { return each.root == space.first.root; });
    if (space.id != 0 && hypervisor_.memory.read(cpu.vcpu().paging(), vector, bytes, false)) {
        const Virtual header = Virtual{value_of(program_headers)}.page();
        if (const auto program = manifest_.find(value_of(entry_point) - header.value)) {
            Member member{space.first.root, space.id, pid, header, 0, *program};
            is_traced ? end(cpu.id(), member, "it is traced") : add(cpu.id(), member);
        }
    }
    place(cpu, running_on(cpu.id()));
}

void Members::fork(Cpu& cpu, Physical root, u64 pid) {
    const Locked locked(lock_);
    const Member* parent = running_on(cpu.id());
    if (parent == nullptr || parent->root != root) { // Else it is a thread.
        std::optional child = parent != nullptr ? std::optional{*parent} : std::nullopt;
        all_.erase_if([&](const Member& each) { return each.root == root; });
        if (child) {
            child->root = root;
            child->space = 0;
            child->pid = pid;
            add(cpu.id(), *child);
        }
    }
}

void Members::follow(Cpu& cpu) {
    const Locked locked(lock_);
    place(cpu, running_on(cpu.id()));
}

// What was admitted for one process of a program holds for all of them.
void Members::place(Cpu& cpu, const Member* member) {
    CpuState& state = cpus_[cpu.id()];
    if (member == nullptr || member->state == State::ended) {
        cpu.use_fence(nullptr);
        return;
    }
    const u64 owner = member->is_trusted() ? member->program : Manifest::max_programs;
    if (std::exchange(state.admitted_for, owner) != owner) {
        state.fence->forget();
    }
    cpu.use_fence(state.fence);
}

// The kernel's other frames are watched, since a process may get them once they are free.
Range Members::admit(Cpu& cpu, Physical address) {
    if (cpu.vcpu().privilege() != x86::user_privilege) {
        const Range block{address.value & -x86::entry_span(2), x86::entry_span(2)};
        if (!kernel_text.contains(block)) {
            frames.watch(address.page());
        }
        return kernel_text.contains(block) ? block : page_at(address);
    }
    const auto hashed = frames.digest_of(address.page());
    const Locked locked(lock_);
    Member* member = running_on(cpu.id());
    if (member != nullptr && member->state == State::checking) {
        check_more(cpu, *member);
    } else if (member != nullptr && member->is_trusted()) {
        if (hashed && manifest_.has(member->program, hashed->digest, Manifest::anywhere)) {
            return page_at(address);
        }
        end(cpu.id(), *member, "it runs code that the manifest lacks");
    }
    place(cpu, running_on(cpu.id()));
    return {};
}

// The guest comes back at once, but takes its interrupts in between. A page fault has the kernel
// bring in a page that is absent.
void Members::check_more(Cpu& cpu, Member& member) {
    for (unsigned count = 0; count < pages_at_once; ++count) {
        const auto page = manifest_[member.program].loaded_page(member.checked);
        if (!page) {
            member.state = State::trusted;
            report_start(cpu.id(), member);
            return;
        }
        const Virtual address = member.header + *page * page_size;
        const Translation found = hypervisor_.memory.translate(cpu.vcpu().paging(), address);
        if (found.status == Translation::Status::not_present) {
            cpu.vcpu().deliver_fault({x86::Vector::page_fault, user_read, address});
            return;
        }
        const auto hashed = found ? frames.digest_of(found.address) : std::nullopt;
        if (!hashed || !manifest_.has(member.program, hashed->digest, *page + 1)) {
            reject(cpu.id(), member);
            return;
        }
        ++member.checked;
        if (hashed->took_long) {
            return;
        }
    }
}

// With another header it is just some program that starts at the same place.
void Members::reject(CpuId cpu, Member& member) {
    if (const auto next = manifest_.find(manifest_[member.program].entry, member.program + 1)) {
        member.program = *next;
        member.checked = 0;
        return;
    }
    if (member.checked != 0) {
        end(cpu, member, "its file differs from the manifest");
    }
    all_.remove(member);
}

// Or an instruction that writes to its own page would never get any further.
void Members::guest_writes_code(CpuId cpu) {
    Cpu& writer = *hypervisor_.cpus[cpu];
    const Locked locked(lock_);
    Member* member = running_on(cpu);
    const Translation own =
        hypervisor_.memory.translate(writer.vcpu().paging(), writer.vcpu().instruction_pointer());
    if (member != nullptr && member->is_trusted() && own.user && own.writable) {
        end(cpu, *member, "it changes its own code");
        place(writer, member);
    }
}

std::optional<Member> Members::trusted_on(CpuId cpu) {
    const Locked locked(lock_);
    const Member* member = running_on(cpu);
    return member != nullptr && member->is_trusted() ? std::optional{*member} : std::nullopt;
}

bool Members::shields(Physical root) {
    const Locked locked(lock_);
    const Member* found = std::ranges::find(all_, root, &Member::root);
    return found != all_.end() && is_alive(*found);
}

void Members::report_start(CpuId cpu, const Member& member) {
    if (member.is_trusted()) {
        hypervisor_.reporter.emit(
            cpu, eventlog::TrustStart{.space = member.space,
                                      .pid = member.pid,
                                      .program = manifest_[member.program].name()});
    }
}

void Members::end(CpuId cpu, Member& member, std::string_view cause) {
    if (std::exchange(member.state, State::ended) != State::ended) {
        hypervisor_.reporter.emit(cpu,
                                  eventlog::TrustEnd{.space = member.space,
                                                     .pid = member.pid,
                                                     .program = manifest_[member.program].name(),
                                                     .cause = cause});
    }
}

void Members::end_all(std::string_view cause) {
    forget_the_dead();
    for (Member& member : all_) {
        end(boot_cpu, member, cause);
    }
    for (size_t moment = 0; moment < moments_.size(); ++moment) {
        forget(moment);
    }
    std::ranges::for_each(cpus_, [](CpuState& each) { each.fence->forget(); });
}

bool Members::remember(size_t moment) {
    return std::ranges::all_of(
        all_, [&](const Member& each) { return moments_[moment].add(hypervisor_.pool, each); });
}

void Members::recall(size_t moment) {
    const Locked locked(lock_);
    all_.clear();
    moments_[moment].for_each([&](const Member& each) { all_.push_back(each); });
}

void Members::forget(size_t moment) {
    moments_[moment].clear(hypervisor_.pool);
}

} // namespace uw::trust
