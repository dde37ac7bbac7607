#include "hv/devices/uart.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

constexpr u16 data_register = 0;
constexpr u16 line_status_register = 5;
constexpr u32 data_ready = bit(0);
constexpr u32 overrun_error = bit(1); // Reading the status clears it.
constexpr u32 fifo_empty = bit(5);
constexpr u32 transmitter_empty = bit(6);

constexpr size_t fifo_size = 16;
constexpr u64 bits_on_the_wire = 10; // For each byte: start, eight of data, stop.

// A port that empties its FIFO sooner than an exit would take is worth waiting for.
constexpr Ticks cost_of_exit = 1000;
constexpr size_t loads_to_wait_for = 128;
constexpr unsigned max_polls = 1000;

} // namespace

Uart::Uart(const UwUart& place, u32 baud, const Clock& clock)
    : place_(place), byte_time_(clock.seconds(bits_on_the_wire) / baud + 1) {}

Range Uart::page() const {
    return place_.in_memory != 0 ? Range{place_.address & -page_size, page_size} : Range{};
}

// The page keeps its address, so that the firmware's tables serve too, until the launch.
bool Uart::prepare(HostSpace& host_space, Mmio& mmio) {
    return place_.in_memory == 0 ||
           (host_space.map(page(), {page().start}, HostSpace::Use::device) &&
            mmio.trap(*this, page(), Access::all));
}

[[gnu::always_inline]] inline u32 Uart::get(unsigned number) const {
    if (place_.in_memory == 0) [[likely]] {
        return x86::in(place_.address + number);
    }
    const u64 address = place_.address + u64{number} * place_.stride;
    return place_.stride == sizeof(u32) ? static_cast<u8>(*pointer_to<volatile u32>(address))
                                        : *pointer_to<volatile u8>(address);
}

void Uart::put(std::span<const u8> bytes) const {
    if (place_.in_memory == 0) [[likely]] {
        x86::out(place_.address + data_register, bytes);
        return;
    }
    for (const u8 byte : bytes) {
        if (place_.stride == sizeof(u32)) {
            *pointer_to<volatile u32>(place_.address) = byte;
        } else {
            *pointer_to<volatile u8>(place_.address) = byte;
        }
    }
}

u32 Uart::line_status() {
    const u32 status = get(line_status_register);
    if ((status & (data_ready | overrun_error)) != 0 && listening_) [[unlikely]] {
        if ((status & overrun_error) != 0) {
            overrun_ = true;
        }
        if (receiver_lock_.try_lock()) { // If not, another CPU is at it, or has panicked there.
            empty_receiver();
            receiver_lock_.unlock();
        }
    }
    return status;
}

void Uart::empty_receiver() {
    while (received_.room() != 0) {
        const u32 status = get(line_status_register);
        if ((status & overrun_error) != 0) {
            overrun_ = true;
        }
        if ((status & data_ready) == 0) {
            return;
        }
        received_.push(get(data_register));
    }
}

bool Uart::wait_for_empty_fifo() {
    for (unsigned polls = 0; polls < max_polls; ++polls) {
        if ((line_status() & fifo_empty) != 0) {
            return true;
        }
    }
    return false;
}

[[gnu::flatten]] size_t Uart::room() {
    if (time_to_send(fifo_size) < cost_of_exit) {
        return wait_for_empty_fifo() ? loads_to_wait_for * fifo_size : 0;
    }
    return (line_status() & fifo_empty) != 0 ? fifo_size : 0;
}

// `room` has found the FIFO empty for the first load.
[[gnu::flatten]] size_t Uart::send(std::span<const u8> bytes) {
    std::span<const u8> rest = bytes;
    while (rest.size() > fifo_size) {
        put(rest.first(fifo_size));
        rest = rest.subspan(fifo_size);
        if (!wait_for_empty_fifo()) {
            return bytes.size() - rest.size();
        }
    }
    put(rest);
    return bytes.size();
}

bool Uart::idle() {
    return (line_status() & transmitter_empty) != 0;
}

Link::Received Uart::receive(std::span<u8> out) {
    listening_.store(true, std::memory_order_relaxed);
    const Locked locked(receiver_lock_);
    empty_receiver();
    return {received_.pop(out), overrun_.exchange(false)};
}

PortDevice::Claims Uart::claims() const {
    Claims claims;
    claims.push_back(ports());
    return claims;
}

// All ones, as from a port with nothing behind it, but for the line status. The firmware's driver
// has already found this UART, and would take all ones there for endless input.
std::optional<u32> Uart::read(CpuId, Port port) {
    if (!ports().overlaps(port.range())) {
        return std::nullopt;
    }
    const bool is_status = port.number == place_.address + line_status_register && port.size == 1;
    return is_status ? fifo_empty | transmitter_empty : ~u32{0};
}

u64 Uart::read(CpuId, Range access) {
    const u64 status = place_.address + u64{line_status_register} * place_.stride;
    return access.start == status ? fifo_empty | transmitter_empty : ~u64{0};
}

bool Uart::write(CpuId, Port port, u32) {
    return ports().overlaps(port.range());
}

} // namespace uw
