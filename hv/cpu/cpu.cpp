#include "hv/cpu/cpu.hpp"

#include "hv/emulate/port_instructions.hpp"
#include "hv/hypervisor.hpp"

namespace uw {
namespace {

// After a fault the guest runs without its code patch for this long, to make that access.
constexpr u64 unpatched_microseconds = 20;

constexpr Doorbell::Presence presence_of(Vcpu::Activity activity) {
    return static_cast<Doorbell::Presence>(activity);
}
static_assert(presence_of(Vcpu::Activity::running) == Doorbell::Presence::guest &&
              presence_of(Vcpu::Activity::halted) == Doorbell::Presence::halted &&
              presence_of(Vcpu::Activity::unstarted) == Doorbell::Presence::unstarted);

// Like std::visit, but with no table of functions, so that a backtrace shows plain names.
template <class Handle, class... Kinds>
void dispatch(const std::variant<Kinds...>& exit, Handle handle) {
    ((std::holds_alternative<Kinds>(exit) && (handle(*std::get_if<Kinds>(&exit)), true)) || ...);
}

// After these the guest is still at the same instruction, which a step may be under way for.
template <class Kind>
constexpr bool continues_step =
    std::is_same_v<Kind, exits::Attention> || std::is_same_v<Kind, exits::Nmi> ||
    std::is_same_v<Kind, exits::MemoryFault> || std::is_same_v<Kind, exits::Stepped>;

} // namespace

Cpu::Cpu(Hypervisor& hypervisor, CpuId id, Vcpu& vcpu)
    : hypervisor_(hypervisor), id_(id), vcpu_(vcpu), doorbell_(hypervisor.doorbells[id]),
      apic_(hypervisor.host_space, id), msrs_(*this),
      step_(id, hypervisor.watches, vcpu, view_pages_),
      patch_(hypervisor.watches, vcpu, patch_pages_),
      host_(hypervisor.host_space, this, [] { current().run(); }), view_pages_{}, patch_pages_{} {}

bool Cpu::prepare() {
    return host_.guard_stacks() && apic_.prepare();
}

Refusal Cpu::launch(const Caller& caller) {
    msrs_.take_over();
    return vcpu_.launch(caller, host_);
}

[[gnu::noinline]] void Cpu::run() {
    apic_.locate();
    follow_services();
    hypervisor_.note_launched(*this);

    for (;;) {
        doorbell_.announce(presence_of(vcpu_.activity()));
        if (doorbell_.any_posted()) [[unlikely]] {
            doorbell_.announce_exit();
            serve_requests();
            if (doorbell_.take(Request::hold)) {
                wait_out_pause();
            }
            continue;
        }
        if (fence_ != nullptr) [[unlikely]] {
            fence_->keep(step_);
        }
        const Exit exit = vcpu_.run();
        doorbell_.announce_exit();
        dispatch(exit, [this]<class Kind>(const Kind& kind) {
            if constexpr (!continues_step<Kind>) {
                step_.close();
            }
            handle(kind);
        });
        if (stepping_from_) [[unlikely]] {
            follow_step(std::holds_alternative<exits::Stepped>(exit));
        }
    }
}

void Cpu::serve_requests() {
    if (doorbell_.take(Request::invalidate)) {
        step_.invalidate();
        if (last_fence_ != nullptr) {
            last_fence_->forget();
        }
        if (patch_.remove()) {
            look_by(0);
        }
    }
    if (doorbell_.take(Request::serve_link)) {
        link_due_ = hypervisor_.reporter.serve_link(id_);
        set_deadline();
    }
    if (doorbell_.take(Request::stand_still)) {
        hypervisor_.doorbells.stand_still(id_);
    }
    if (doorbell_.take(Request::reconfigure)) {
        follow_services();
    }
    if (doorbell_.take(Request::errand)) {
        hypervisor_.doorbells.run_errand();
    }
}

// An unstarted CPU must be in the guest when its start-up IPI comes. It waits once it has started.
void Cpu::wait_out_pause() {
    time().freeze();
    vcpu_.stop_busy_clock(now());
    is_waiting_ = true;
    while (hypervisor_.pause.holds(id_) && vcpu_.activity() != Vcpu::Activity::unstarted) {
        if (doorbell_.any_posted()) {
            serve_requests();
        }
        keep_time();
        relax();
    }
    is_waiting_ = false;
    vcpu_.restart_busy_clock(now());
    time().thaw(hypervisor_.timers.hidden());
}

void Cpu::follow_services() {
    joined_services_ = hypervisor_.services.follow(*this, joined_services_);
    for (Service* service : hypervisor_.services) {
        service->configure(*this);
    }
}

void Cpu::step_once() {
    stepping_from_ = vcpu_.instruction_pointer();
    vcpu_.step_once();
}

void Cpu::step_past_substitute(Physical page) {
    if (patch_.remove()) {
        look_by(0);
    }
    step_.bypass_substitute(page);
    passing_substitute_ = true;
    step_once();
}

// An instruction that the hypervisor emulated ends with no exit of its own.
void Cpu::follow_step(bool stepped) {
    if (!stepped && vcpu_.instruction_pointer() == stepping_from_) {
        vcpu_.step_once();
        return;
    }
    stepping_from_.reset();
    passing_substitute_ = false;
    step_.close(); // So each round of a string instruction shows.
    vcpu_.end_single_step();
    for (Service* service : hypervisor_.services) {
        service->stepped(*this);
    }
    hypervisor_.pause.finish_step(id_);
}

void Cpu::look_by(Ticks time) {
    look_due_ = std::min(look_due_, time);
    set_deadline();
}

void Cpu::patch_code(Physical place, std::span<const u8> bytes) {
    if (!patch_.is_at(place) && !is_stepping() && fence_ == nullptr) {
        step_.close();
        patch_.apply(place, bytes);
    }
}

void Cpu::use_fence(Fence* fence) {
    if (fence != fence_) {
        patch_.remove();
        step_.close();
        vcpu_.leave_view();
        fence_ = fence;
        if (fence != nullptr) {
            last_fence_ = fence;
            fence->reenter();
        }
    }
}

// True if that is all there is to the fault.
[[gnu::noinline]] bool Cpu::meets_fence(exits::MemoryFault fault) {
    const Access allowed = hypervisor_.watches.find(fault.address).allowed;
    if (!intersects(fault.access, Access::execute)) {
        if (without(fault.access, allowed) == Access::none) {
            fence_->forget(); // Its copy of the entry is stale.
        }
        return false;
    }
    Range pages;
    for (Service* service : hypervisor_.services) {
        pages = pages.size == 0 ? service->admit(*this, fault.address) : pages;
    }
    if (pages.size != 0 && !intersects(allowed, Access::execute)) {
        return false;
    }
    if (pages.size != 0) {
        fence_->admit(pages);
    }
    return true;
}

u64 Cpu::read_register(orders::Register name) {
    return name == orders::Register::tsc ? time().tsc() : vcpu_.read_register(name);
}

void Cpu::keep_time() {
    if (now() >= tick_due_) {
        tick();
    }
    if (now() >= orders_due_) {
        orders_due_ = hypervisor_.dispatcher.serve();
    }
    if (now() >= link_due_) {
        link_due_ = hypervisor_.reporter.serve_link(id_);
    }
    if (now() >= look_due_) {
        look_due_ = never;
        hypervisor_.disks.look();
        if (hypervisor_.network.exists()) {
            hypervisor_.network.look(*this);
        }
        for (Service* service : hypervisor_.services) {
            service->look(*this);
        }
    }
    set_deadline();
}

void Cpu::set_deadline() {
    vcpu_.exit_by(std::min({tick_due_, orders_due_, link_due_, look_due_}));
}

void Cpu::tick() {
    tick_due_ = now() + hypervisor_.clock.milliseconds(tick_milliseconds);
    doorbell_.forget_lost_ring();
    if (id_ == boot_cpu) {
        hypervisor_.keep_house();
        orders_due_ = hypervisor_.boot.orders != 0 ? 0 : never;
    }
    // In the midst of a rollback, a waiting CPU's registers do not belong with the memory.
    if (vcpu_.activity() == Vcpu::Activity::running && !is_waiting_) {
        for (Service* service : hypervisor_.services) {
            service->sample(*this);
        }
    }
}

void Cpu::on_nmi() {
    if (!doorbell_.claim_nmi()) {
        vcpu_.queue_nmi();
    }
    vcpu_.cancel_entry();
}

void Cpu::handle(exits::Attention) {
    keep_time();
}

void Cpu::handle(exits::Handled) {}

void Cpu::handle(exits::Hypercall) {
    hypervisor_.hypercalls.emulate(*this);
}

void Cpu::handle(exits::MsrRead) {
    msrs_.emulate_read();
}

void Cpu::handle(exits::MsrWrite) {
    msrs_.emulate_write();
}

void Cpu::handle(exits::PortAccess access) {
    emulate_port_access(*this, access);
}

void Cpu::handle(const exits::PortString& string) {
    emulate_port_string(*this, string);
}

void Cpu::handle(exits::RootLoaded load) {
    for (Service* service : hypervisor_.services) {
        service->root_loaded(*this, load.operand);
    }
}

void Cpu::handle(exits::MemoryFault fault) {
    if (hypervisor_.watches.covers(fault.address)) {
        if (fence_ != nullptr && !step_.is_open() && meets_fence(fault)) [[unlikely]] {
            return;
        }
        const bool was_patched = patch_.remove();
        step_.on_fault(fault.address, fault.access, fault.origin);
        if (was_patched) {
            look_by(now() + hypervisor_.clock.microseconds(unpatched_microseconds));
        }
        return;
    }
    step_.close();
    vcpu_.raise(x86::Vector::general_protection);
    handle(exits::Unsupported{"a physical address of more than 48 bits"});
}

void Cpu::handle(exits::Breakpoint) {
    if (std::ranges::none_of(hypervisor_.services,
                             [&](Service* service) { return service->take_breakpoint(*this); })) {
        vcpu_.deliver_breakpoint();
    }
}

void Cpu::handle(const exits::Fault& fault) {
    if (std::ranges::none_of(hypervisor_.services,
                             [&](Service* service) { return service->take_fault(*this, fault); })) {
        vcpu_.deliver_fault(fault);
    }
}

void Cpu::handle(const exits::ControlWrite& write) {
    for (Service* service : hypervisor_.services) {
        service->take_control_write(*this, write);
    }
}

void Cpu::handle(exits::Halted) {
    // With interrupts off it is parked until an INIT, and port I/O then could cost it the SIPI.
    if (id_ != boot_cpu && (vcpu_.rflags() & x86::rflags::interrupts) == 0) {
        link_due_ = never;
    }
    for (Service* service : hypervisor_.services) {
        service->halted(*this);
    }
}

void Cpu::handle(exits::Woke) {
    for (Service* service : hypervisor_.services) {
        service->woke(*this);
    }
}

void Cpu::handle(exits::Stepped) {
    step_.on_step();
}

void Cpu::handle(exits::Nmi) {
    on_nmi();
}

// The start-up IPI follows within microseconds, and is lost unless this CPU is back in the guest by
// then. So this takes no lock and does no I/O, and puts off what was due.
void Cpu::handle(exits::Stopped) {
    if (id_ == boot_cpu) {
        // It would run the firmware again, which knows nothing of our memory.
        hypervisor_.power.reset(id_, "init");
        vcpu_.wake(); // The reset was withheld, and this CPU has the link to serve.
        return;
    }
    apic_.reset();
    link_due_ = never; // The boot CPU takes the link over at its next tick.
    vcpu_.exit_by(now() + hypervisor_.clock.milliseconds(tick_milliseconds));
}

void Cpu::handle(exits::Started) {
    apic_.finish_reset();
    doorbell_.post(Request::hold);
    serve_requests(); // The services may have changed meanwhile.
    for (Service* service : hypervisor_.services) {
        service->root_loaded(*this, 0);
    }
}

void Cpu::handle(exits::TripleFault) {
    hypervisor_.power.reset(id_, "triple-fault");
}

void Cpu::handle(exits::Unsupported unsupported) {
    hypervisor_.reporter.alert(id_, AlertKind::unsupported, unsupported.what,
                               vcpu_.instruction_pointer().value);
}

} // namespace uw
