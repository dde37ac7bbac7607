// A mediator with one disk, in which nothing happens until a test says so.
#pragma once

#include "hv/disk/disks.hpp"

#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <vector>

namespace uw::model {

// Equal sectors are one object, so that a disk is cheap to copy and compare.
using Sector = const std::string*;
using Sectors = std::vector<Sector>;

inline Sectors sectors_in(std::span<const u8> bytes) {
    static std::set<std::string> known;
    Sectors sectors;
    for (size_t at = 0; at < bytes.size(); at += disk::sector_size) {
        sectors.push_back(
            &*known.emplace(reinterpret_cast<const char*>(&bytes[at]), disk::sector_size).first);
    }
    return sectors;
}

inline void copy_sectors(const Sectors& disk, u64 first, std::span<u8> out) {
    for (size_t at = 0; at < out.size(); at += disk::sector_size) {
        std::memcpy(&out[at], disk.at(first++)->data(), disk::sector_size);
    }
}

struct CachingDisk {
    void write(u64 first, const Sectors& sectors) {
        for (const Sector sector : sectors) {
            unflushed.emplace_back(first, sector);
            cached.at(first++) = sector;
        }
    }

    void flush() {
        durable = cached;
        unflushed.clear();
    }

    // Each write that was not flushed survives with this chance, in quarters.
    Sectors after_power_cut(std::mt19937_64& random, u64 chance) const {
        Sectors result = durable;
        for (const auto& [number, sector] : unflushed) {
            result[number] = random() % 4 < chance ? sector : result[number];
        }
        return result;
    }

    Sectors cached;
    Sectors durable;
    std::vector<std::pair<u64, Sector>> unflushed;
};

struct FakeChannel final : disk::Mediator {
    void carry_out(disk::Request&, disk::Verdict given) override { verdict = given; }
    void submit(disk::OwnRequest& own) override { waiting.push_back(&own); }
    void poll() override {}
    u64 reach() const override { return ~u64{0}; }
    bool is_available() override { return true; }
    bool is_quiet() override { return !verdict && !is_in_pieces; }
    bool settle() override { return true; }
    void save(size_t) override {}
    void restore(size_t) override {}

    // A write that fails gets half of the way.
    void serve_own(bool succeeds) {
        using Kind = disk::OwnRequest::Kind;
        disk::OwnRequest& own = *waiting.front();
        waiting.pop_front();
        const u64 count = own.buffer.size() / disk::sector_size;
        const bool fits = own.kind > Kind::write || own.sector + count <= disk.cached.size();
        if (own.kind == Kind::write && fits) {
            disk.write(own.sector, sectors_in(own.buffer.first((succeeds ? count : count / 2) *
                                                               disk::sector_size)));
        } else if (own.kind == Kind::read && fits && succeeds) {
            copy_sectors(disk.cached, own.sector, own.buffer);
        } else if (own.kind == Kind::flush && succeeds) {
            disk.flush();
        } else if (own.kind == Kind::measure && succeeds) {
            own.sector = disk.cached.size();
        }
        own.owner->own_request_ended(succeeds && fits);
    }

    CachingDisk disk;
    std::deque<disk::OwnRequest*> waiting;
    std::optional<disk::Verdict> verdict;
    bool is_in_pieces = false;
};

} // namespace uw::model
