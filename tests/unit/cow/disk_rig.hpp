// The disk side of checkpoints, driven as the timeline drives it, against what the guest has been
// told.
#pragma once

#include "cow/committer.hpp"
#include "tests/unit/cow/counting_room.hpp"
#include "tests/unit/cow/fake_channel.hpp"
#include "tests/unit/hv/machine.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

namespace uw::cow {

using namespace model;
using disk::Op, disk::sector_size, disk::Verdict;
using Gate = Redirector::Gate;
using Progress = Committer::State;

// None of these ends at the end of a block.
inline constexpr u32 disk_count = 2;
inline constexpr std::array<u64, disk_count> sizes{1203, 2605};
inline constexpr Range exempt{301, 50};                        // On disk 0.
inline constexpr Range scratch{403, UW_LEAST_SCRATCH_SECTORS}; // On disk 1.
inline constexpr u64 longest = 40;
inline constexpr u64 buffer_size = 8 * page_size;

using Images = std::array<Sectors, disk_count>;

// What a sector may read as. A write that has not succeeded may or may not have got there.
struct Belief {
    bool allows(u32 device, u64 number, Sector sector) const {
        const auto found = doubts.find({device, number});
        return sector == images[device][number] ||
               (found != doubts.end() && found->second.contains(sector));
    }

    Images images;
    std::map<std::pair<u32, u64>, std::set<Sector>> doubts;
};

class Rig : disk::OwnRequest::Owner {
public:
    explicit Rig(bool with_scratch, u64 seed = 1) : has_scratch(with_scratch), random(seed) {
        for (u32 device = 0; device < disk_count; ++device) {
            disks.add(channels[device], {1, 1}, {0, device});
            Sectors& image = belief.images[device] = sectors_in(fresh_bytes(sizes[device]));
            channels[device].disk = {image, image, {}};
        }
        if (has_scratch) {
            boot.scratch = {{0, 1}, scratch.start, scratch.size};
            const Sector zeros = sectors_in(std::vector<u8>(sector_size))[0];
            std::fill_n(&belief.images[1][scratch.start], scratch.size, zeros);
            UwJournalHeader empty{UW_JOURNAL_MAGIC, UW_JOURNAL_VERSION, 0, 0, 0, {}, {}};
            empty.checksum = uw_sector_checksum(&empty);
            channels[1].disk.write(scratch.start,
                                   sectors_in({reinterpret_cast<u8*>(&empty), sizeof empty}));
            channels[1].disk.flush();
        }
        boot.exempt[1] = {{0, 0}, exempt.start, exempt.size};
        layout = Layout(boot, disks);
        overlay = std::make_unique<Overlay>(share.room, layout);
        redirector = std::make_unique<Redirector>(disks, link.reporter, layout, memory, *overlay);
        committer = std::make_unique<Committer>(disks, layout, *overlay, *redirector);
        EXPECT_TRUE(overlay->prepare());
        disks.redirect_by(*redirector);
        used_at_first = machine.pool.used();
    }

    // A request of the guest's.
    struct Job {
        bool is_on = false;
        bool has_succeeded = false;
        unsigned errors_before = 0;
        disk::Request request;
        std::vector<Range> regions;
        std::vector<u8> data;
        disk::Request piece;
        Range piece_memory;
    };

    bool is_scratch(u32 device, Range sectors) const {
        return has_scratch && device == 1 && scratch.overlaps(sectors);
    }
    bool is_covered(u32 device, u64 number) const {
        return !is_scratch(device, {number, 1}) && (device != 0 || !exempt.contains(number));
    }

    std::vector<u8> fresh_bytes(u64 sectors) {
        std::vector<u8> bytes(sectors * sector_size);
        for (size_t at = 0; at < bytes.size(); at += sector_size) {
            ++stamp_;
            std::memcpy(&bytes[at], &stamp_, sizeof stamp_);
            std::memcpy(&bytes[at + sector_size - sizeof stamp_], &stamp_, sizeof stamp_);
        }
        return bytes;
    }

    void start(u32 device, Op op, Range sectors, bool by_dma = true) {
        Job& job = jobs[device] = {};
        job.is_on = true;
        job.errors_before = errors;
        job.data = fresh_bytes(sectors.size);
        u64 address = ram.start + device * buffer_size + 2 * (random() % 1000);
        for (u64 done = 0; by_dma && done < job.data.size();) {
            const u64 size = std::min(2 + 2 * (random() % 3000), job.data.size() - done);
            job.regions.push_back({address, size});
            if (op == Op::write) {
                EXPECT_TRUE(machine.memory.write(0, {address}, {&job.data[done], size}));
            }
            address += size + 6;
            done += size;
        }
        for (u64 number = sectors.start; const Sector sector : sectors_in(job.data)) {
            if (op == Op::write && !is_scratch(device, sectors)) {
                belief.doubts[{device, number++}].insert(sector);
            }
        }
        job.request = {.device = device,
                       .op = op,
                       .sector = sectors.start,
                       .sectors = static_cast<u32>(sectors.size),
                       .memory = job.regions,
                       .slot = device,
                       .mediator = &channels[device]};
        disks.submit(job.request);
    }

    bool run(u32 device, Op op, Range sectors, bool by_dma = true) {
        start(device, op, sectors, by_dma);
        drain();
        return jobs[device].has_succeeded;
    }

    void reset(u32 device) {
        jobs[device].is_on = channels[device].is_in_pieces = false;
        channels[device].verdict.reset();
        disks.end(0, jobs[device].request, false);
    }

    // Each is false if there was nothing to do.
    bool obey(u32 device) {
        const auto verdict = std::exchange(channels[device].verdict, std::nullopt);
        Job& job = jobs[device];
        const disk::Request& request = job.request;
        if (verdict == Verdict::pass) {
            finish(device, pass(device));
        } else if (verdict == Verdict::in_pieces) {
            channels[device].is_in_pieces = true;
            submit_piece(job, 0);
        } else if (const u64 done = job.piece.sector + job.piece.sectors - request.sector;
                   verdict == Verdict::complete && channels[device].is_in_pieces &&
                   done < request.sectors) {
            submit_piece(job, done);
        } else if (verdict) {
            finish(device, verdict == Verdict::complete);
        }
        return verdict.has_value();
    }
    bool serve(u32 device) {
        if (channels[device].waiting.empty()) {
            return false;
        }
        const disk::OwnRequest& own = *channels[device].waiting.front();
        if (own.kind == disk::OwnRequest::Kind::write && committer->state() != Progress::working) {
            expect_no_harm(device, {own.sector, own.buffer.size() / sector_size});
        }
        const bool fails = ++served == failing || random() % 1000 < errors_a_thousand;
        errors += fails ? 1 : 0;
        channels[device].serve_own(!fails);
        after_each_own();
        return true;
    }

    void drain() {
        do {
            redirector->poll();
        } while (obey(0) || obey(1) || serve(0) || serve(1));
    }

    // False if the guest was not quiet.
    bool checkpoint() {
        redirector->set_gate(Gate::closing);
        drain();
        const bool is_quiet = !redirector->is_amid_request() && channels[0].is_quiet() &&
                              channels[1].is_quiet() && !share.room.is_full();
        if (is_quiet) {
            overlay->push();
            memory.push();
            past.push_back({belief, guest_ram()});
        }
        redirector->set_gate(Gate::open);
        return is_quiet;
    }

    void roll_back() {
        redirector->set_gate(Gate::shut);
        reset(0);
        reset(1);
        drain();
        while (memory.restore_one() || overlay->discard_one()) {
        }
        EXPECT_TRUE(guest_ram() == past.back().ram);
        Belief later = std::exchange(belief, past.back().belief);
        for (u64 number = exempt.start; number < exempt.end(); ++number) {
            belief.images[0][number] = later.images[0][number];
            belief.doubts[{0, number}] = later.doubts[{0, number}];
        }
        redirector->set_gate(Gate::open);
    }

    Progress commit() {
        redirector->set_gate(Gate::shut);
        drain();
        const bool merges = past.size() > 1;
        if (!merges) {
            committer->start();
            drain();
        }
        const Progress progress = merges ? Progress::done : committer->state();
        if (progress == Progress::done) {
            while (merges ? memory.merge_one() || overlay->merge_one()
                          : memory.discard_one() || overlay->discard_one()) {
            }
            memory.pop();
            overlay->pop();
            past.pop_back();
        }
        redirector->set_gate(progress == Progress::half_done ? Gate::closing : Gate::open);
        return progress;
    }

    void expect_past(size_t layer, u32 device, Range sectors) {
        std::vector<u8> bytes(sectors.size * sector_size);
        disk::OwnRequest own{disk::OwnRequest::Kind::read, device, sectors.start, bytes, this};
        Redirector::Task task;
        const unsigned errors_before = errors;
        own_outcome_.reset();
        redirector->read(own, layer, task);
        drain();
        ASSERT_TRUE(own_outcome_ == true || (own_outcome_ && errors != errors_before));
        for (u64 number = sectors.start; const Sector sector : sectors_in(bytes)) {
            ASSERT_TRUE(own_outcome_ == false || !is_covered(device, number) ||
                        past[layer].belief.allows(device, number, sector));
            ++number;
        }
    }

    Range any_sectors(u32 device) {
        const std::array<u64, 3> edges{device == 0 ? exempt.start : scratch.start,
                                       device == 0 ? exempt.end() : scratch.end(), sizes[device]};
        const u64 start = random() % 4 == 0 ? edges[random() % 3] + 5 - random() % longest
                                            : random() % (device == 0 ? sizes[0] : scratch.start);
        return {start, 1 + random() % (random() % 2 == 0 ? longest : 4)};
    }

    // Whether the disks hold this, apart from what checkpoints do not cover.
    bool agree(const Images& left, const Images& right) const {
        for (u32 device = 0; device < disk_count; ++device) {
            for (u64 number = 0; number < sizes[device]; ++number) {
                if (left[device][number] != right[device][number] && is_covered(device, number)) {
                    return false;
                }
            }
        }
        return true;
    }
    Images durable() const { return {channels[0].disk.durable, channels[1].disk.durable}; }

    struct Moment {
        Belief belief;
        std::string ram;
    };

    const bool has_scratch;
    std::mt19937_64 random;
    Machine machine{{.cpus = 1, .pool_pages = 400}};
    QuietLink link;
    UwBootInfo boot{};
    disk::Disks disks{[](Ticks) {}};
    Layout layout{boot, disks};
    CountingRoom share{machine.pool};
    MemoryStore memory{machine.memory, machine.watches, share.room};
    std::unique_ptr<Overlay> overlay;
    std::unique_ptr<Redirector> redirector;
    std::unique_ptr<Committer> committer;
    std::array<FakeChannel, disk_count> channels;
    std::array<Job, disk_count> jobs;
    Belief belief;
    std::vector<Moment> past;
    u64 used_at_first = 0;

    std::function<void()> after_each_own = [] {};
    unsigned errors_a_thousand = 0;
    unsigned failing = 0; // The own request that makes `served` this.
    unsigned served = 0;
    unsigned errors = 0;

private:
    void own_request_ended(bool succeeded) override { own_outcome_ = succeeded; }

    static std::string guest_ram() { return {pointer_to<char>(ram.start), 2 * buffer_size}; }

    void expect_no_harm(u32 device, Range written) const {
        for (u64 number = written.start; number < written.end() && !past.empty(); ++number) {
            ASSERT_FALSE(is_covered(device, number)) << number;
        }
    }

    void submit_piece(Job& job, u64 done) {
        job.piece = job.request;
        job.piece.sector += done;
        job.piece.sectors = std::min<u64>(job.request.sectors - done, 1 + random() % 16);
        job.piece_memory = {address_of(&job.data[done * sector_size]),
                            job.piece.sectors * sector_size};
        job.piece.memory = {&job.piece_memory, 1};
        disks.submit_piece(job.piece);
    }

    bool pass(u32 device) {
        Job& job = jobs[device];
        const Range sectors{job.request.sector, job.request.sectors};
        EXPECT_FALSE(is_scratch(device, sectors));
        if (sectors.end() > sizes[device]) {
            return false;
        }
        if (job.request.op == Op::write) {
            expect_no_harm(device, sectors);
            channels[device].disk.write(sectors.start, sectors_in(job.data));
            return true;
        }
        copy_sectors(channels[device].disk.cached, sectors.start, job.data);
        for (size_t done = 0; const Range region : job.regions) {
            std::memcpy(pointer_to<u8>(region.start), &job.data[done], region.size);
            done += region.size;
        }
        return true;
    }

    void finish(u32 device, bool succeeded) {
        Job& job = jobs[device];
        const Op op = job.request.op;
        const Range sectors{job.request.sector, job.request.sectors};
        const bool must_fail =
            sectors.end() > sizes[device] || (op == Op::write && is_scratch(device, sectors));
        EXPECT_TRUE(op == Op::other ||
                    (succeeded ? !must_fail : must_fail || errors != job.errors_before));
        for (size_t done = 0; const Range region : job.regions) {
            std::memcpy(&job.data[done], pointer_to<u8>(region.start), region.size);
            done += region.size;
        }
        const Sectors moved = succeeded && !must_fail ? sectors_in(job.data) : Sectors{};
        for (u64 number = sectors.start; const Sector sector : moved) {
            EXPECT_TRUE(belief.allows(device, number, sector)) << device << " " << number;
            if (op == Op::write) {
                belief.images[device][number] = sector;
                belief.doubts.erase({device, number});
            }
            ++number;
        }
        job.has_succeeded = succeeded;
        job.is_on = channels[device].is_in_pieces = false;
        disks.end(0, job.request, succeeded);
    }

    u64 stamp_ = 0;
    std::optional<bool> own_outcome_;
};

} // namespace uw::cow
