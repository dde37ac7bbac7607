// The few I/O ports that the guest does not reach directly.
#pragma once

#include "hv/base/static_vector.hpp"
#include "hv/cpu/vcpu.hpp"

namespace uw {

struct Port {
    u16 number;
    u8 size; // Of the access: 1, 2 or 4 bytes.

    Range range() const { return {number, size}; }
};

class PortDevice {
public:
    using Claims = StaticVector<Range, 8>;

    // Any access that touches one of these ports exits.
    virtual Claims claims() const = 0;

    // Each trapped access is offered to each device in turn. If none takes it, the hardware does.
    virtual std::optional<u32> read(CpuId cpu, Port port) = 0;
    virtual bool write(CpuId cpu, Port port, u32 value) = 0;

protected:
    ~PortDevice() = default;
};

class Ports {
public:
    explicit Ports(Backend& backend) : backend_(backend) {}

    void add(PortDevice& device);
    void trap(Range ports);
    bool is_claimed(Range ports) const;

    u32 read(CpuId cpu, Port port);
    void write(CpuId cpu, Port port, u32 value);

private:
    Backend& backend_;
    StaticVector<PortDevice*, 8> devices_;
};

} // namespace uw
