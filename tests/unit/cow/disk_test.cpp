// The disk side of checkpoints, driven as the timeline drives it, against what the guest has been
// told. The loader's own code replays the journal.
#include "cow/bus_masters.hpp"
#include "cow/committer.hpp"
#include "tests/unit/cow/counting_room.hpp"
#include "tests/unit/cow/fake_channel.hpp"
#include "tests/unit/hv/machine.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

#undef NULL // EDK II has its own.
extern "C" {
#include "uefi-loader/Journal.h"
}

namespace uw::cow {
namespace {

using namespace model;
using disk::Op, disk::sector_size, disk::Verdict;
using Gate = Redirector::Gate;
using Progress = Committer::State;

// None of these ends at the end of a block.
constexpr u32 disk_count = 2;
constexpr std::array<u64, disk_count> sizes{1203, 2605};
constexpr Range exempt{301, 50};                        // On disk 0.
constexpr Range scratch{403, UW_LEAST_SCRATCH_SECTORS}; // On disk 1.
constexpr u64 longest = 40;
constexpr u64 buffer_size = 8 * page_size;

using Images = std::array<Sectors, disk_count>;
Images* at_next_boot = nullptr;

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

    Images boot_after_power_cut() {
        Images images;
        for (u32 device = 0; device < disk_count; ++device) {
            images[device] = channels[device].disk.after_power_cut(random, random() % 5);
        }
        at_next_boot = &images;
        JOURNAL journal{buffers_.get(), &at_next_boot, boot.scratch, {}, 0, 0, 0};
        if (const SCRATCH_STATE state = InspectScratch(&journal); state == ScratchPending) {
            EXPECT_EQ(ReplayJournal(&journal), CommitFinished);
            ++replays;
        } else {
            EXPECT_EQ(state, ScratchEmpty);
        }
        at_next_boot = nullptr;
        return images;
    }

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
    unsigned replays = 0;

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
    std::unique_ptr<JOURNAL_BUFFERS> buffers_ = std::make_unique<JOURNAL_BUFFERS>();
};

void commit_for_good(Rig& rig) {
    while (rig.commit() == Progress::half_done) {
        rig.drain();
    }
}

void take_random_step(Rig& rig, bool may_end) {
    const u32 device = rig.random() % disk_count;
    const u64 choice = rig.random() % 1000;
    const bool must_end = std::exchange(rig.share.complaints, 0) != 0 && !rig.past.empty();
    if (must_end || (choice < 6 && may_end && !rig.past.empty())) {
        rig.random() % 2 == 0 ? rig.roll_back() : commit_for_good(rig);
    } else if (choice < 9 && rig.past.size() < 4) {
        rig.checkpoint();
    } else if (choice < 20) {
        rig.reset(device);
    } else if (choice < 30 && !rig.past.empty() && rig.redirector->gate() != Gate::shut) {
        rig.expect_past(rig.random() % rig.past.size(), device, {rig.random() % 1100, 24});
    } else if (choice < 60) {
        rig.redirector->set_gate(static_cast<Gate>(choice < 50 ? 0 : choice % 3));
    } else if (choice < 200) {
        rig.redirector->poll();
    } else if (choice < 700) {
        rig.serve(device);
    } else if (!rig.obey(device) && !rig.jobs[device].is_on) {
        rig.start(device, rig.random() % 2 == 0 ? Op::read : Op::write, rig.any_sectors(device),
                  rig.random() % 4 != 0);
    }
}

TEST(RedirectorTest, TheGuestReadsWhatItWroteAndTheDisksChangeOnlyByACommit) {
    for (const unsigned variant : {0, 1, 2, 3}) {
        SCOPED_TRACE(variant);
        Rig rig(variant % 2 == 0, variant);
        rig.errors_a_thousand = variant / 2 * 3;
        u64 most_spilled = 0;
        for (unsigned round = 0; round < 30'000 && !testing::Test::HasFailure(); ++round) {
            take_random_step(rig, round / 5000 % 2 == 0);
            most_spilled = std::max(most_spilled, rig.overlay->spilled());
        }
        EXPECT_EQ(most_spilled > 100, rig.has_scratch);
        rig.errors_a_thousand = 0;
        while (!rig.past.empty()) {
            commit_for_good(rig);
        }
        rig.redirector->set_gate(Gate::open);
        rig.drain();
        for (u32 device = 0; device < disk_count; ++device) {
            for (u64 number = 0; number < sizes[device]; ++number) {
                ASSERT_TRUE(rig.run(device, Op::read, {number, 1}));
            }
        }
        EXPECT_TRUE(rig.redirector->is_idle());
        EXPECT_EQ(rig.overlay->spilled(), 0);
        EXPECT_EQ(rig.machine.pool.used(), rig.used_at_first);
    }
}

TEST(RedirectorTest, AWriteThatFindsTheStoreFullWaitsAndEndsAfterACommit) {
    for (const bool has_scratch : {false, true}) {
        Rig rig(has_scratch);
        ASSERT_TRUE(rig.checkpoint());
        rig.share.leave(has_scratch ? 400 : 180);
        unsigned count = 0;
        for (; rig.run(0, Op::write, {400 + count % 19 * longest, longest}); ++count) {
            if (count % 19 == 18) {
                ASSERT_TRUE(rig.checkpoint());
            }
        }
        EXPECT_TRUE(rig.jobs[0].is_on);
        EXPECT_EQ(rig.share.complaints, 1);
        while (!rig.past.empty()) {
            ASSERT_EQ(rig.commit(), Progress::done);
        }
        rig.drain();
        EXPECT_TRUE(rig.jobs[0].has_succeeded);
        EXPECT_TRUE(rig.agree({rig.channels[0].disk.cached, rig.channels[1].disk.cached},
                              rig.belief.images));
    }
}

TEST(RedirectorTest, AnUnknownCommandIsRefusedWhereItCouldDoHarmWhenItsTurnComes) {
    Rig rig(true);
    EXPECT_TRUE(rig.run(0, Op::other, {}));
    EXPECT_FALSE(rig.run(1, Op::other, {}));
    rig.redirector->set_gate(Gate::shut);
    EXPECT_FALSE(rig.run(0, Op::other, {}));
    ASSERT_TRUE(rig.checkpoint());
    rig.drain();
    EXPECT_FALSE(rig.jobs[0].is_on || rig.jobs[0].has_succeeded);
    EXPECT_TRUE(rig.run(0, Op::flush, {}));
}

TEST(RedirectorTest, ADiskIsMeasuredAnewAfterACommandThatMayHaveShrunkIt) {
    Rig rig(false);
    for (const u64 size : {sizes[0], u64{1000}}) {
        ASSERT_TRUE(rig.run(0, Op::other, {}));
        rig.channels[0].disk.cached.resize(size);
        ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {0, 1}));
        EXPECT_EQ(rig.redirector->sectors_of(0), size);
        EXPECT_EQ(rig.commit(), Progress::done);
    }
}

TEST(RedirectorTest, EachSectorCountsOnceInALayerAndInTheOneItMergesInto) {
    Rig rig(false);
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {3, 10}) && rig.checkpoint() &&
                rig.run(0, Op::write, {11, 4}) && rig.run(0, Op::write, {12, 4}));
    EXPECT_EQ(rig.overlay->sectors_in(1), 5);
    rig.commit();
    EXPECT_EQ(rig.overlay->sectors_in(0), 13);
}

// Some of what it overwrites is only in the disks' caches. Returns the disks as they were.
Images open_interval(Rig& rig, u64 blocks) {
    const auto write_all_over = [&] {
        for (u64 block = 0; block < blocks; ++block) {
            rig.run(0, Op::write, {block * block_sectors + block % 3, 1 + block % 6});
        }
        rig.run(0, Op::write, {sizes[0] - 2, 2});
        rig.run(0, Op::write, {exempt.start - 2, 4});
        rig.run(1, Op::write, {scratch.start - 9, 9});
        rig.run(1, Op::write, {scratch.end(), 9});
    };
    write_all_over();
    EXPECT_TRUE(rig.checkpoint());
    Images old = rig.belief.images;
    write_all_over();
    return old;
}

// Until the disks are first flushed, a cut loses what it would have lost with no checkpoint. But
// nothing of the interval shows.
void expect_whole_after_power_cut(Rig& rig, const Images& old) {
    const Images found = rig.boot_after_power_cut();
    if (rig.agree(found, rig.belief.images)) {
        return;
    }
    for (u32 device = 0; device < disk_count; ++device) {
        const Sectors& durable = rig.channels[device].disk.durable;
        for (u64 number = 0; number < sizes[device]; ++number) {
            const Sector sector = found[device][number];
            if (sector != old[device][number] && rig.is_covered(device, number)) {
                ASSERT_TRUE(sector == durable[number] &&
                            sector != rig.belief.images[device][number])
                    << device << " " << number << " after request " << rig.served;
            }
        }
    }
}

TEST(CommitterTest, APowerCutAfterAnyRequestLeavesTheDisksWhollyOldOrWhollyNew) {
    // With the others, one block of records is just full and then one more is begun.
    for (const u64 blocks : {10, 127, 140}) {
        Rig rig(true, blocks);
        const Images old = open_interval(rig, blocks);
        rig.after_each_own = [&] {
            const bool is_sampled = rig.channels[0].waiting.empty() || rig.served % 4 == 0;
            for (unsigned cuts = blocks == 10                        ? 4
                                 : is_sampled && rig.served % 3 == 0 ? 1
                                                                     : 0;
                 cuts != 0; --cuts) {
                expect_whole_after_power_cut(rig, old);
            }
        };
        ASSERT_EQ(rig.commit(), Progress::done);
        EXPECT_TRUE(rig.agree(rig.durable(), rig.belief.images));
        const unsigned replays = rig.replays;
        EXPECT_GT(replays, 10);
        rig.boot_after_power_cut();
        EXPECT_EQ(rig.replays, replays);
    }
}

TEST(CommitterTest, ACommitThatFailsAnywhereCanBeRepeatedAndLosePowerMeanwhile) {
    std::set<Progress> seen;
    for (unsigned request = 1; !seen.contains(Progress::done); ++request) {
        SCOPED_TRACE(request);
        Rig rig(true, request);
        const Images old = open_interval(rig, 2);
        rig.failing = rig.served + request;
        const Progress progress = rig.commit();
        seen.insert(progress);
        if (progress == Progress::failed) {
            EXPECT_TRUE(rig.agree({rig.channels[0].disk.cached, rig.channels[1].disk.cached}, old));
        }
        rig.after_each_own = [&] { expect_whole_after_power_cut(rig, old); };
        ASSERT_TRUE(progress == Progress::done || rig.commit() == Progress::done);
        ASSERT_TRUE(rig.agree(rig.durable(), rig.belief.images));
    }
    EXPECT_EQ(seen.size(), 3);
}

TEST(CommitterTest, AWriteThatHasBegunLeavesTheJournalAloneWhileItsCommitIsHalfDone) {
    Rig rig(true);
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {0, 8}));
    rig.start(0, Op::write, {0, 8}, false);
    rig.redirector->set_gate(Gate::shut);
    rig.after_each_own = [&] { rig.failing = rig.overlay->is_frozen() ? rig.served + 1 : 0; };
    ASSERT_EQ(rig.commit(), Progress::half_done);
    rig.after_each_own = [] {};
    rig.failing = 0;
    const Sectors journal = rig.channels[1].disk.cached;
    rig.drain();
    EXPECT_TRUE(rig.channels[1].disk.cached == journal);
    ASSERT_EQ(rig.commit(), Progress::done);
    rig.drain();
    EXPECT_TRUE(rig.jobs[0].has_succeeded && rig.run(0, Op::read, {0, 8}));
}

TEST(CommitterTest, NothingThatAPoolPageHeldBeforeReachesTheScratchPartition) {
    Rig rig(true);
    rig.share.leave(0);
    std::ranges::for_each(rig.share.hoard, [](void* page) { std::memset(page, 7, page_size); });
    rig.share.give_back();
    ASSERT_TRUE(rig.checkpoint() && rig.run(0, Op::write, {3, 1}));
    ASSERT_EQ(rig.commit(), Progress::done);
    EXPECT_EQ(std::ranges::count(rig.channels[1].disk.cached,
                                 sectors_in(std::vector<u8>(sector_size, 7))[0]),
              0);
}

TEST(BusMastersTest, OnlyAMasterThatIsNeitherMediatedNorABridgeIsWithheldOrInTheWay) {
    // By the PCI Code and ID Assignment Specification: a bridge, IDE, Ethernet, USB and a display.
    const std::array<PciGuard::Function, 5> functions{{{0, 0, 0x06, true},
                                                       {1, 0, 0x01, true},
                                                       {2, 0, 0x02, true},
                                                       {3, 0, 0x0c, true},
                                                       {4, 0, 0x03, false}}};
    for (const bool keep_network : {false, true}) {
        for (const bool switch_off : {false, true}) {
            const BusMasters masters = BusMasters::judge(
                functions, [](u32 address) { return address == 1; }, keep_network, switch_off);
            EXPECT_EQ(masters.withheld, keep_network ? 0b11000 : 0b11100);
            EXPECT_EQ(masters.in_the_way, switch_off ? 0 : 0b01000);
        }
    }
}

// The scratch partition is named by the place of the pointer, and a disk by its image.
std::pair<Sectors&, u64> locate(DEVICE device, u64 first) {
    if (device == &at_next_boot) {
        return {(*at_next_boot)[1], scratch.start + first};
    }
    return {*static_cast<Sectors*>(device), first};
}

} // namespace
} // namespace uw::cow

DEVICE FindDisk(const UwJournalDisk* Wanted) {
    uw::model::Sectors& image = uw::cow::at_next_boot->at(Wanted->place.port);
    return image.size() == Wanted->sectors ? &image : nullptr;
}

BOOLEAN ReadSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    const auto [image, first] = uw::cow::locate(Device, First);
    uw::model::copy_sectors(image, first, {static_cast<UINT8*>(Data), Count * UW_SECTOR_SIZE});
    return TRUE;
}

BOOLEAN WriteSectors(DEVICE Device, UINT64 First, UINTN Count, VOID* Data) {
    auto [image, next] = uw::cow::locate(Device, First);
    for (const auto* sector :
         uw::model::sectors_in({static_cast<UINT8*>(Data), Count * UW_SECTOR_SIZE})) {
        image.at(next++) = sector;
    }
    return TRUE;
}

BOOLEAN FlushDevice(DEVICE) {
    return TRUE;
}
