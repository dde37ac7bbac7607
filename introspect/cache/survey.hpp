// Learns a disk's volumes by reading it, a few sectors at a time. The disk is the guest's, so the
// number of reads and the memory are bounded, whatever it holds.
#pragma once

#include "introspect/cache/partitions.hpp"

namespace uw::cache {

class Survey final : ext::MapReader {
public:
    class Listener {
    public:
        // For a volume that is new, or not as it was.
        virtual void found(const Volume& volume) = 0;

    protected:
        ~Listener() = default;
    };

    Survey(Volumes& volumes, PagePool& pool, Listener& listener)
        : volumes_(volumes), pool_(pool), listener_(listener) {}

    // Whether a write to these sectors calls for another survey.
    bool depends_on(u32 device, Range sectors) const;

    void begin(u32 device);
    void abandon();

    // As for PartitionReader.
    Range wanted() const { return wanted_; }
    void take(Bytes data);

private:
    enum class Step : u8 { partitions, start, descriptors, journal, log_record, bitmap_record };

    void keep_only_listed_volumes();
    void next_volume();
    Range partition() const { return table_.partitions()[next_partition_ - 1]; }
    void take_start(Bytes data);
    bool renew_volume(Volume::Content content, const ext::Layout& ext, const ntfs::Layout& ntfs);
    void take_descriptors(Bytes data);
    void begin_journal();
    void follow_journal(bool is_good);

    // In survey_ntfs.cpp.
    void want_record(ntfs::File file);
    void take_log_record(Bytes data);
    void take_bitmap_record(Bytes data);
    bool add_ntfs_groups();

    bool take_blocks(Range blocks) override;
    bool take_map(ext::MapBlock map) override;

    Volumes& volumes_;
    PagePool& pool_;
    Listener& listener_;

    u32 device_ = 0;
    Step step_ = Step::partitions;
    Range wanted_;
    PartitionReader table_;
    size_t next_partition_ = 0;
    Volume* volume_ = nullptr; // While it is being learnt.
    ntfs::Layout ntfs_;
    ext::MapBlock map_{};
    u64 maps_left_ = 0;
    StaticVector<ext::MapBlock, 512> maps_;
};

} // namespace uw::cache
