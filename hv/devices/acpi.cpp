#include "hv/devices/acpi.hpp"

#include <utility>

namespace uw::acpi {
namespace {

constexpr size_t length_offset = 4;
constexpr size_t checksum_offset = 9;
constexpr size_t header_size = 36;

} // namespace

Record Record::table_at(u64 address) {
    if (address == 0) {
        return {};
    }
    u8* start = pointer_to<u8>(address);
    const auto length = Record({start, header_size}).get<u32>(length_offset);
    return length < header_size ? Record{} : Record({start, length});
}

void Record::withdraw() const {
    constexpr u8 mark = 'X';
    bytes_[checksum_offset] += std::exchange(bytes_[0], mark) - mark;
}

Record find_table(u64 root, std::string_view signature) {
    const Record list = Record::table_at(root);
    for (size_t offset = header_size; offset < list.place().size; offset += sizeof(u64)) {
        const Record table = Record::table_at(list.get<u64>(offset));
        if (table.exists() && std::memcmp(pointer_to<u8>(table.place().start), signature.data(),
                                          signature.size()) == 0) {
            return table;
        }
    }
    return {};
}

} // namespace uw::acpi
