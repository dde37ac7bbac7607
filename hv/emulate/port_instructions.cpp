#include "hv/emulate/port_instructions.hpp"

#include "hv/hypervisor.hpp"

namespace uw {
namespace {

using x86::Gpr;

u64 mask_of(unsigned bits) {
    return bits < 64 ? low_bits(bits) : ~u64{0};
}

// Writing 8 or 16 bits of a register keeps the rest, but writing 32 clears it.
void assign(u64& target, u64 value, unsigned bits) {
    target = (bits < 32 ? target & ~mask_of(bits) : 0) | (value & mask_of(bits));
}

bool may_access(const Vcpu& vcpu, const Translation& page, bool write) {
    if (vcpu.privilege() == x86::user_privilege) {
        return page.user && (page.writable || !write);
    }
    const bool kept_from_user_pages = page.leaf_entry && (vcpu.cr4() & x86::cr4::smap) != 0 &&
                                      (vcpu.rflags() & x86::rflags::alignment_check) == 0;
    return !(page.user && kept_from_user_pages) &&
           (page.writable || !write || (vcpu.cr0() & x86::cr0::write_protect) == 0);
}

// The operand's one or two parts, which may lie in different pages.
struct Part {
    Translation page;
    size_t start;
    size_t size;
};
using Parts = StaticVector<Part, 2>;

// Raises the fault that the processor would, if there is one.
std::optional<Parts> locate_operand(Cpu& cpu, Virtual start, size_t size, bool write) {
    Vcpu& vcpu = cpu.vcpu();
    Parts parts;
    const bool found = for_each_page(start, size, [&](Virtual address, size_t done, size_t count) {
        const Translation page = cpu.hypervisor().memory.translate(vcpu.paging(), address);
        if (page && may_access(vcpu, page, write)) {
            return parts.push_back({page, done, count});
        }
        if (page.status == Translation::Status::invalid) {
            vcpu.raise(x86::Vector::general_protection);
            return false;
        }
        using namespace x86::page_fault;
        vcpu.deliver_fault({x86::Vector::page_fault,
                            (page ? present : 0) | (write ? x86::page_fault::write : 0) |
                                (vcpu.privilege() == x86::user_privilege ? user : 0),
                            address});
        return false;
    });
    return found ? std::optional{parts} : std::nullopt;
}

// A disk's sector. Each exit moves no more than this.
constexpr size_t longest_run = 512;

// How many rounds of a string instruction can be done at once, with no page fault among them.
u64 rounds_at_once(const Cpu& cpu, const exits::PortString& string) {
    Vcpu& vcpu = cpu.vcpu();
    if (!string.repeated || string.address_bits != 64 || cpu.is_stepping() ||
        (vcpu.rflags() & (x86::rflags::trap | x86::rflags::direction)) != 0) {
        return 1;
    }
    const u64 room = std::min(longest_run, page_size - string.address.offset());
    return std::clamp<u64>(room / string.access.size, 1, vcpu.registers()[Gpr::rcx]);
}

// What is not guest RAM reads as all ones and ignores writes, like an empty place on the bus.
void transfer(Cpu& cpu, exits::PortAccess access, u64 size, const Parts& parts) {
    Hypervisor& hypervisor = cpu.hypervisor();
    const Port port{access.port, access.size};
    std::array<u8, longest_run + sizeof(u32)> data; // NOLINT: filled below.
    data.fill(0xff);
    for (u64 at = 0; at < size && !access.write; at += port.size) {
        const u32 value = hypervisor.ports.read(cpu.id(), port);
        std::memcpy(&data[at], &value, sizeof value);
    }
    for (const Part& part : parts) {
        const std::span bytes{&data[part.start], part.size};
        if (access.write) {
            static_cast<void>(hypervisor.memory.read(part.page.address, bytes));
        } else if (hypervisor.memory.write(cpu.id(), part.page.address, bytes)) {
            hypervisor.memory.mark_dirty(cpu.id(), part.page);
        } else if (const Physical to = part.page.address; hypervisor.map.is_ours({to.value, 1})) {
            // Its guard raises the alert.
            hypervisor.watches.before_access(hypervisor.watches.find(to), cpu.id(), to,
                                             Access::write, Origin::guest);
        }
    }
    for (u64 at = 0; at < size && access.write; at += port.size) {
        u32 value = 0;
        std::memcpy(&value, &data[at], sizeof value);
        hypervisor.ports.write(cpu.id(), port, value & mask_of(8 * port.size));
    }
}

} // namespace

void emulate_port_access(Cpu& cpu, exits::PortAccess access) {
    Ports& ports = cpu.hypervisor().ports;
    const Port port{access.port, access.size};
    u64& rax = cpu.vcpu().registers()[Gpr::rax];
    if (access.write) {
        ports.write(cpu.id(), port, rax & mask_of(8 * access.size));
    } else {
        assign(rax, ports.read(cpu.id(), port), 8 * access.size);
    }
    cpu.vcpu().skip_instruction();
}

void emulate_port_string(Cpu& cpu, const exits::PortString& string) {
    Vcpu& vcpu = cpu.vcpu();
    const exits::PortAccess access = string.access;
    u64& count = vcpu.registers()[Gpr::rcx];
    const auto is_done = [&] { return (count & mask_of(string.address_bits)) == 0; };

    if (!string.repeated || !is_done()) {
        const u64 rounds = rounds_at_once(cpu, string);
        const u64 size = rounds * access.size;
        const auto parts = locate_operand(cpu, string.address, size, !access.write);
        if (!parts) {
            return;
        }
        transfer(cpu, access, size, *parts);

        u64& pointer = vcpu.registers()[access.write ? Gpr::rsi : Gpr::rdi];
        const bool downward = (vcpu.rflags() & x86::rflags::direction) != 0;
        assign(pointer, downward ? pointer - size : pointer + size, string.address_bits);
        if (string.repeated) {
            assign(count, count - rounds, string.address_bits);
        }
    }
    if (!string.repeated || is_done()) {
        vcpu.skip_instruction();
    } else if ((vcpu.rflags() & x86::rflags::trap) != 0) { // Each round is a step of its own.
        vcpu.skip_bytes(0);
    }
}

} // namespace uw
