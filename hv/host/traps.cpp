// Exceptions and NMIs that arrive while the hypervisor itself runs.
#include "hv/cpu/cpu.hpp"
#include "hv/host/domain.hpp"
#include "hv/x86/fallible.hpp"

namespace uw {

extern "C" const u8 trap_entries[], ignored_interrupt[];

namespace {

constexpr u64 trap_entry_size = 16;

constinit std::array<x86::Gate, x86::exception_vectors> idt{};

// An interrupt may come with an exception's number too, and then has no error code.
constinit std::array<x86::Gate, x86::all_vectors> ignoring_idt{};

void load_idt(std::span<const x86::Gate> gates) {
    const x86::TablePointer pointer{static_cast<u16>(gates.size_bytes() - 1),
                                    address_of(gates.data())};
    asm volatile("lidt %0" : : "m"(pointer) : "memory");
}

} // namespace

void install_trap_handlers() {
    for (unsigned vector = 0; vector < idt.size(); ++vector) {
        const bool emergency = static_cast<x86::Vector>(vector) == x86::Vector::double_fault;
        idt[vector] =
            x86::Gate::to(address_of(trap_entries) + vector * trap_entry_size,
                          HostCpu::code_selector, emergency ? HostCpu::emergency_stack_slot : 0);
    }
    ignoring_idt.fill(x86::Gate::to(address_of(ignored_interrupt), HostCpu::code_selector, 0));
    constexpr auto nmi = static_cast<size_t>(x86::Vector::nmi);
    ignoring_idt[nmi] = idt[nmi];
}

void ignore_one_interrupt() {
    load_idt(ignoring_idt);
    asm volatile("sti; nop; cli" : : : "memory");
    load_idt(idt);
}

u64 host_idt() {
    return address_of(&idt);
}

void load_host_idt() {
    load_idt(idt);
}

// AMD's #SX stands for an INIT from a device. One that finds the guest running also makes it exit.
extern "C" [[gnu::used]] void handle_trap(TrapFrame* frame) {
    const auto vector = static_cast<x86::Vector>(frame->vector);
    const bool is_in_domain =
        frame->cs != HostCpu::code_selector && vector != x86::Vector::double_fault;
    if (is_in_domain) {
        Domain::regain_cpu(*frame);
    }
    if (vector == x86::Vector::nmi) {
        Cpu::current().on_nmi();
    } else if (is_in_domain && vector != x86::Vector::security &&
               vector != x86::Vector::machine_check) {
        Domain::leave(*frame);
    } else if ((vector == x86::Vector::general_protection || vector == x86::Vector::page_fault) &&
               frame->rip >= reinterpret_cast<u64>(&x86::fallible_start) &&
               frame->rip < reinterpret_cast<u64>(&x86::fallible_failed)) {
        frame->rip = reinterpret_cast<u64>(&x86::fallible_failed);
    } else if (vector != x86::Vector::security) {
        panic(*frame);
    }
}

} // namespace uw
