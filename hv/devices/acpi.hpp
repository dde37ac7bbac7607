// The firmware's ACPI tables (ACPI 6.5, section 5.2). They are read before the guest runs, while
// the firmware's page tables map them one to one.
#pragma once

#include "hv/base/address.hpp"

#include <cstring>
#include <span>
#include <string_view>

namespace uw::acpi {

// A table, or an entry of one. Firmware has its faults, so what lies past the end reads as zero.
class Record {
public:
    Record() = default;
    explicit Record(std::span<u8> bytes) : bytes_(bytes) {}

    // The table at this address, whose header gives its length.
    static Record table_at(u64 address);

    template <class T>
    T get(size_t offset) const {
        T value{};
        if (offset + sizeof value <= bytes_.size()) {
            std::memcpy(&value, &bytes_[offset], sizeof value);
        }
        return value;
    }

    Range place() const { return {address_of(bytes_.data()), bytes_.size()}; }
    bool exists() const { return !bytes_.empty(); }

    // Visits the entries from `offset` on. Each has a length of 16 bits in its bytes 2 and 3.
    template <class Visit>
    void for_each_entry(size_t offset, Visit visit) const {
        constexpr size_t length_offset = 2;
        constexpr size_t least_length = length_offset + sizeof(u16);
        for (size_t length = 0; (length = get<u16>(offset + length_offset)) >= least_length &&
                                offset + length <= bytes_.size();
             offset += length) {
            visit(Record(bytes_.subspan(offset, length)));
        }
    }

    // Makes X the first letter of a table's signature. No operating system then uses the table,
    // and the machine's owner can still read it.
    void withdraw() const;

private:
    std::span<u8> bytes_;
};

// `root` is the XSDT's address, or 0.
Record find_table(u64 root, std::string_view signature);

} // namespace uw::acpi
