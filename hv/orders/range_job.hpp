// A job that goes through a range of guest memory: a page of RAM, or a whole hole, at a time.
#pragma once

#include "hv/memory/guest_memory.hpp"
#include "hv/orders/order.hpp"

namespace uw {

// The address space that an order names. Empty if its fields make no sense.
std::optional<Paging> paging_of(u64 root, u64 levels);

constexpr bool wraps_around(u64 address, u64 size) {
    return size != 0 && address + (size - 1) < address;
}

constexpr Outcome outcome_of(Stretch::Kind hole) {
    return hole == Stretch::Kind::not_present ? Outcome::not_present : Outcome::not_ram;
}

// Bytes that a job reads in place of the guest's RAM as it is now.
class Source {
public:
    virtual Stretch locate(u64 address) = 0;

    // Within one page. After `busy` it is asked the same again, once it `is_ready`.
    virtual Outcome read(Physical address, std::span<u8> out) = 0;
    virtual bool is_ready() { return true; }

protected:
    ~Source() = default;
};

class RangeJob : public Job {
public:
    explicit RangeJob(const GuestMemory& memory) : memory_(memory) {}

    // For the jobs that start from now on. Null is the guest's RAM.
    void read_from(Source* source) { source_ = source; }

protected:
    ~RangeJob() = default;

    template <class Kind>
    Outcome begin(const Kind& wanted, Order& order) {
        const auto paging = paging_of(wanted.root, wanted.levels);
        if (!paging || wraps_around(wanted.address, wanted.size)) {
            return Outcome::bad_value;
        }
        paging_ = *paging;
        range_ = {wanted.address, wanted.size};
        done_ = 0;
        return order.continue_as(*this);
    }

    // Both return `busy` to go on. The bytes are a copy, which the guest cannot change.
    virtual Outcome take_bytes(u64 offset, std::span<const u8> bytes, Order& order) = 0;
    virtual Outcome take_hole(u64 offset, const Stretch& hole, Order& order) = 0;
    virtual Outcome finish(u64 size, Order& order) = 0;

    static bool is_zero(std::span<const u8> bytes);

private:
    bool can_advance() final { return source_ == nullptr || source_->is_ready(); }
    Outcome advance(Order& order) final;

    const GuestMemory& memory_;
    Source* source_ = nullptr;
    Paging paging_;
    Range range_;
    u64 done_ = 0;
    std::array<u8, page_size> page_{};
};

} // namespace uw
