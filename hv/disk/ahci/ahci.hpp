// An AHCI controller's own registers, and the way to its ports. It shows only those that have a
// mediator.
#pragma once

#include "hv/disk/ahci/port.hpp"

namespace uw::disk::ahci {

class Ahci final : public Controller {
public:
    // Each as a set of ports.
    static u32 ports_of(Hardware& hardware, u64 size);
    static u32 with_drives(Hardware& hardware, u32 ports);

    explicit Ahci(Hardware& hardware) : hardware_(hardware) {}

    void add(u32 number, Port& port) {
        ports_[number] = &port;
        shown_ |= bit(number);
    }
    u32 shown() const { return shown_; }

    u32 read(u32 offset) override;
    void write(u32 offset, u32 value) override;
    void reconfigured() override;

private:
    Port* port_at(u32 offset) const;

    template <class Visit>
    void for_each_port(Visit visit);

    Hardware& hardware_;
    std::array<Port*, max_ports> ports_{};
    u32 shown_ = 0;
};

} // namespace uw::disk::ahci
