// Writes the overlay's only layer to the disks. With a scratch partition it first writes the
// journal of journal.h there. Its user holds the lock of Disks, and keeps the redirector shut
// meanwhile.
#pragma once

#include "cow/redirector.hpp"

namespace uw::cow {

class Committer final : disk::OwnRequest::Owner {
public:
    enum class State : u8 {
        working,
        done,
        failed,    // The disks are as they were.
        half_done, // They may not be. Starting again is harmless.
    };

    Committer(disk::Disks& disks, const Layout& layout, Overlay& overlay,
              const Redirector& redirector)
        : disks_(disks), layout_(layout), overlay_(overlay), redirector_(redirector) {}

    void start();
    State state() const { return state_; }

private:
    using Kind = disk::OwnRequest::Kind;
    using Step = void (Committer::*)();

    // In their order. Each names the step that follows it, and may first give the disks a request.
    void read_old_block();
    void spill_block();
    void add_record();
    void flush_journal();
    void write_header();
    void flush_header();
    void load_block();
    void write_sectors();
    void flush_disks();

    void go_on();
    bool flush_next(Step again);
    bool find_block(bool for_journal);
    void write_records(Step next);
    void submit(Kind kind, Place place, std::span<u8> bytes, Step next);
    void own_request_ended(bool succeeded) override;

    disk::Disks& disks_;
    const Layout& layout_;
    Overlay& overlay_;
    const Redirector& redirector_;
    State state_ = State::done;
    Step next_ = nullptr;
    disk::OwnRequest own_;

    Overlay::Key cursor_ = 0;
    Overlay::Entry entry_{};
    u64 slot_ = 0;
    u8 unwritten_ = 0;
    u32 unflushed_ = 0; // A bit for each device.
    UwJournalHeader header_{};
    std::array<UwJournalRecord, UW_RECORDS_A_BLOCK> records_{};
    std::array<u8, page_size> buffer_{};
};

} // namespace uw::cow
