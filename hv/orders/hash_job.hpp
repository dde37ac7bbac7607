// Hashes guest memory, so that the host can check a copy without fetching it again.
#pragma once

#include "hv/orders/range_job.hpp"

#include <mbedtls/poly1305.h>
#include <mbedtls/sha256.h>

namespace uw {

class HashJob final : public RangeJob {
public:
    using RangeJob::RangeJob;

    Outcome start(const orders::Hash& hash, Order& order);

private:
    Outcome take_bytes(u64 offset, std::span<const u8> bytes, Order& order) override;
    Outcome take_hole(u64, const Stretch& hole, Order&) override { return outcome_of(hole.kind); }
    Outcome finish(u64 size, Order& order) override;

    void add(std::span<const u8> bytes);

    bool sparse_ = false;
    bool is_keyed_ = false;
    mbedtls_sha256_context plain_{};
    mbedtls_poly1305_context keyed_{};
};

} // namespace uw
