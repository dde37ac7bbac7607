#include "hv/orders/hash_job.hpp"

#include "hv/base/bytes.hpp"

namespace uw {
namespace {

constexpr size_t tag_size = 16;

} // namespace

Outcome HashJob::start(const orders::Hash& hash, Order& order) {
    if ((hash.sparse && (hash.address | hash.size) % page_size != 0) ||
        (!hash.key.empty() && hash.key.size() != orders::Hash::max_key)) {
        return Outcome::bad_value;
    }
    sparse_ = hash.sparse;
    is_keyed_ = !hash.key.empty();
    if (is_keyed_) {
        mbedtls_poly1305_starts(&keyed_, hash.key.data());
    } else {
        mbedtls_sha256_starts(&plain_, 0);
    }
    return begin(hash, order);
}

void HashJob::add(std::span<const u8> bytes) {
    if (is_keyed_) {
        mbedtls_poly1305_update(&keyed_, bytes.data(), bytes.size());
    } else {
        mbedtls_sha256_update(&plain_, bytes.data(), bytes.size());
    }
}

Outcome HashJob::take_bytes(u64 offset, std::span<const u8> bytes, Order&) {
    if (sparse_) {
        if (is_zero(bytes)) {
            return Outcome::busy;
        }
        add(bytes_in(offset));
    }
    add(bytes);
    return Outcome::busy;
}

Outcome HashJob::finish(u64, Order& order) {
    std::array<u8, orders::Hash::Answer::max_digest> digest{};
    if (is_keyed_) {
        mbedtls_poly1305_finish(&keyed_, digest.data());
    } else {
        mbedtls_sha256_finish(&plain_, digest.data());
    }
    return order.answer(
        orders::Hash::Answer{.digest = {digest.data(), is_keyed_ ? tag_size : digest.size()}});
}

} // namespace uw
