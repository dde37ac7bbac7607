// Reads a disk's GPT or MBR, with its logical partitions (UEFI 2.10, chapter 5).
#pragma once

#include "hv/base/static_vector.hpp"
#include "introspect/cache/volume.hpp"

namespace uw::cache {

class PartitionReader {
public:
    using Partitions = StaticVector<Range, Volumes::capacity>;

    // The sectors in which a change can alter the table.
    static constexpr Range usual_sectors{0, 34};

    // The sectors to read next, of at most a page. Empty when it is done.
    Range wanted() const { return wanted_; }

    // Empty data means that they could not be read.
    void take(Bytes data);

    // The whole disk, if it has no table.
    const Partitions& partitions() const { return partitions_; }

private:
    enum class Step : u8 { start, gpt_entries, logical };

    void take_start(Bytes data);
    void take_gpt_entries(Bytes data);
    void take_mbr(Bytes data);
    void add(Range sectors);

    Step step_ = Step::start;
    Range wanted_{0, 2};
    u64 entry_size_ = 0;
    u64 entries_left_ = 0;
    u64 extended_start_ = 0;
    Partitions partitions_;
};

} // namespace uw::cache
