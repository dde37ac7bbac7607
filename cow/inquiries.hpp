// The orders that look at the checkpoints, and change nothing.
#pragma once

#include "cow/timeline.hpp"

namespace uw::cow {

class Inquiries {
public:
    Inquiries(Hypervisor& hypervisor, Timeline& timeline)
        : hypervisor_(hypervisor), timeline_(timeline), ram_(hypervisor.memory, timeline.memory),
          disk_(hypervisor.disks, timeline.redirector, hypervisor.clock), read_(hypervisor.memory),
          hash_(hypervisor.memory) {}

    Outcome obey(Order& order) {
        return order.offer<orders::Checkpoints, orders::Changes, orders::ReadKept, orders::HashKept,
                           orders::KeptRegisters>(*this);
    }

    Outcome carry_out(const orders::Checkpoints&, Order& order);
    Outcome carry_out(const orders::Changes& wanted, Order& order);
    Outcome carry_out(const orders::ReadKept& wanted, Order& order);
    Outcome carry_out(const orders::HashKept& wanted, Order& order);
    Outcome carry_out(const orders::KeptRegisters& wanted, Order& order);

private:
    class RamSource final : public Source {
    public:
        RamSource(const GuestMemory& memory, MemoryStore& store) : memory_(memory), store_(store) {}

        void aim(size_t layer) {
            layer_ = layer;
            is_past_ = layer < store_.depth();
        }
        Stretch locate(u64 address) override { return memory_.locate({}, {address}); }
        Outcome read(Physical address, std::span<u8> out) override;

    private:
        const GuestMemory& memory_;
        MemoryStore& store_;
        size_t layer_ = 0;
        bool is_past_ = false;
    };

    class DiskSource final : public Source, disk::OwnRequest::Owner {
    public:
        DiskSource(disk::Disks& disks, Redirector& redirector, const Clock& clock)
            : disks_(disks), redirector_(redirector), clock_(clock) {}

        void aim(u32 device, size_t layers);
        Stretch locate(u64 address) override { return {Stretch::Kind::ram, page_size, {address}}; }
        bool is_ready() override { return state_ != State::reading || now() > give_up_at_; }
        Outcome read(Physical address, std::span<u8> out) override;

    private:
        enum class State : u8 { idle, reading, succeeded, failed };

        void own_request_ended(bool succeeded) override;

        disk::Disks& disks_;
        Redirector& redirector_;
        const Clock& clock_;
        u32 device_ = 0;
        size_t layers_ = 0;
        std::atomic<State> state_{State::idle};
        bool is_wanted_ = false; // The order that a read was for may have been abandoned.
        Ticks give_up_at_ = 0;
        disk::OwnRequest request_;
        Redirector::Task task_;
        std::array<u8, page_size> buffer_{};
    };

    std::optional<size_t> layer_of(u64 number) const;
    template <class Wanted>
    Outcome aim(const Wanted& wanted, RangeJob& job);

    Hypervisor& hypervisor_;
    Timeline& timeline_;
    RamSource ram_;
    DiskSource disk_;
    ReadJob read_;
    HashJob hash_;
};

} // namespace uw::cow
