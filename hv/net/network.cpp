#include "hv/net/network.hpp"

#include "hv/cpu/cpu.hpp"

#include <charconv>
#include <cstring>

namespace uw::net {
namespace {

// The card is polled after a quarter of the time for which nothing has happened, within these.
constexpr u64 shortest_poll_microseconds = 200;
constexpr u64 longest_poll_milliseconds = 10;

// So that a stack which fails at once does not take all of a CPU.
constexpr u64 milliseconds_between_starts = 100;

// The stack's clock has 32 bits. It starts just short of its end, so that a fault there shows at
// every boot, and not after 49 days.
constexpr u32 first_millisecond = -u32{5000};

constexpr u32 no_interrupts = bit(10);

} // namespace

AddressText spell(u32 address) {
    AddressText text;
    for (int shift = 24; shift >= 0; shift -= 8) {
        const std::span room = text.room();
        const char* end = std::to_chars(room.data(), &room.back(), address >> shift & 0xff).ptr;
        text.grow(end - room.data());
        text.push_back('.');
    }
    text.pop_back();
    return text;
}

bool Network::prepare(PagePool& pool, Mmio& mmio, PciGuard& pci) {
    if (!exists()) {
        return true;
    }
    const Range registers{settings_.registers.start, settings_.registers.size};
    pci.hide(function());
    pci.keep_clear(registers);
    pci::PortFunction card(function());
    // Its ports would be a second way to its registers.
    const u32 command = card.read(pci::command_register) & ~pci::decode_ports;
    card.write(pci::command_register,
               command | pci::decode_memory | pci::bus_master | no_interrupts, pci::command_size);
    return stack_.prepare(pool, registers) && mmio.trap(*this, registers, Access::all);
}

bool Network::run(Cpu& cpu, UwStackCall kind) {
    UwMailbox& mailbox = stack_.mailbox();
    mailbox.call = kind;
    mailbox.milliseconds = first_millisecond + clock_.since_boot(now()) / clock_.milliseconds(1);
    if (const auto trap = stack_.run(cpu.host())) {
        fault_ = trap;
        is_running_ = false;
        address_ = 0;
        ++life_;
        return false;
    }
    stirred_ |= mailbox.stirred;
    address_ = mailbox.address;
    return true;
}

bool Network::start(Cpu& cpu) {
    if (now() >= start_due_) {
        start_due_ = now() + clock_.milliseconds(milliseconds_between_starts);
        reported_refusals_ = 0;
        stack_.renew();
        const UwStackStart given{settings_, dma_area().start};
        std::memcpy(stack_.mailbox().data, &given, sizeof given);
        is_running_ = run(cpu, UW_START);
    }
    return is_running_;
}

Network::Answer Network::call(const Call& wanted) {
    Cpu& cpu = Cpu::current();
    const Locked locked(lock_);
    UwMailbox& mailbox = stack_.mailbox();
    Answer answer{-UW_ENETDOWN, {}};
    if (is_running_ || start(cpu)) {
        const size_t size = std::min<size_t>(wanted.in.size() + wanted.out.size(), UW_MAILBOX_DATA);
        std::memcpy(mailbox.data, wanted.in.data(), std::min(size, wanted.in.size()));
        mailbox.socket = wanted.socket;
        mailbox.endpoint = wanted.endpoint;
        mailbox.flag = wanted.flag;
        mailbox.size = size != 0 ? size : wanted.size;
        if (run(cpu, wanted.kind)) {
            answer = {mailbox.result, mailbox.endpoint};
            const size_t given = std::min<size_t>(std::max(answer.result, 0), size);
            std::memcpy(wanted.out.data(), mailbox.data, std::min(given, wanted.out.size()));
            answer.result =
                answer.result > 0 && !wanted.in.empty() ? static_cast<int>(given) : answer.result;
        }
    }
    const bool is_poll = wanted.kind == UW_POLL || wanted.kind == UW_LINK_RECEIVE;
    last_activity_ = is_poll && mailbox.frames == 0 ? last_activity_ : now();
    poll_due_ = now() + std::clamp((now() - last_activity_) / 4,
                                   clock_.microseconds(shortest_poll_microseconds),
                                   clock_.milliseconds(longest_poll_milliseconds));
    poller_ = cpu.id();
    cpu.look_by(poll_due_);
    return answer;
}

UwSocketState Network::state_of(u32 socket) {
    const Locked locked(lock_);
    return is_running_ && socket < UW_SOCKETS ? stack_.mailbox().sockets[socket] : UwSocketState{};
}

UwLinkState Network::link_state() {
    const Locked locked(lock_);
    return is_running_ ? stack_.mailbox().link : UwLinkState{};
}

void Network::look(Cpu& cpu) {
    if (now() >= poll_due_) {
        call({UW_POLL});
    } else if (poller_ == cpu.id()) {
        cpu.look_by(poll_due_);
    }
}

void Network::keep_house(Reporter& reporter) {
    look(Cpu::current()); // The CPU that was to do so may have been stopped.
    const UwLinkState link = link_state();
    std::optional<Domain::Trap> fault;
    bool has_refused = false;
    {
        const Locked locked(lock_);
        fault = std::exchange(fault_, std::nullopt);
        has_refused = link.refusals > std::exchange(reported_refusals_, link.refusals);
    }
    if (fault) {
        reported_address_ = 0;
        reporter.emit(boot_cpu, eventlog::NetworkRestart{.vector = fault->vector,
                                                         .offset = fault->rip - UW_STACK_BASE,
                                                         .address = fault->address});
    }
    if (has_refused) {
        StaticVector<char, 96> detail;
        detail.append(std::string_view{"a wrong key or a forged message came from "});
        detail.append(spell(link.refused));
        reporter.alert(boot_cpu, AlertKind::link_refused, text_of(detail));
    }
    if (const u32 own = address_; own != std::exchange(reported_address_, own) && own != 0) {
        reporter.emit(boot_cpu, eventlog::NetworkUp{.own = text_of(spell(own))});
    }
}

} // namespace uw::net
