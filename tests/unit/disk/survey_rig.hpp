// Surveys a disk image that the host's own tools have made.
#pragma once

#include "introspect/cache/survey.hpp"
#include "tests/unit/hv/machine.hpp"

#include <gtest/gtest.h>

#include <fstream>

namespace uw::cache {

struct SurveyRig : testing::TestWithParam<std::string>, Survey::Listener {
    using Spoil = std::function<void(std::vector<u8>&)>;

    ~SurveyRig() override { std::remove(path.c_str()); }

    void found(const Volume& volume) override {
        latest = &volume;
        ++findings;
    }

    // Returns what it prints. In it, $DISK is the image.
    std::string shell(const std::string& script) const {
        const std::string command =
            "set -e; PATH=$PATH:/sbin:/usr/sbin DISK=" + path + "; " + script;
        FILE* pipe = popen(command.c_str(), "r"); // NOLINT
        std::string output;
        if (pipe == nullptr) {
            throw std::runtime_error("no shell for " + command);
        }
        for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) {
            output += static_cast<char>(byte);
        }
        EXPECT_EQ(pclose(pipe), 0) << script << "\n" << output;
        return output;
    }

    // Empty if they lie past the end.
    std::vector<u8> read(Range sectors) const {
        std::vector<u8> data(sectors.size * disk::sector_size);
        std::ifstream disk(path, std::ios::binary);
        disk.seekg(static_cast<std::streamoff>(sectors.start * disk::sector_size));
        disk.read(reinterpret_cast<char*>(data.data()), std::ssize(data));
        return disk ? data : std::vector<u8>{};
    }

    // Returns the number of reads.
    unsigned survey(const Spoil& spoil = [](auto&) {}) {
        unsigned reads = 0;
        for (surveyor->begin(0); surveyor->wanted().size != 0; ++reads) {
            EXPECT_LE(surveyor->wanted().size, sectors_a_page);
            std::vector<u8> data = read(surveyor->wanted());
            if (!data.empty()) {
                spoil(data);
            }
            surveyor->take(data);
        }
        return reads;
    }

    void expect_no_leak() {
        for (Volume& volume : *volumes) {
            volume.forget(machine.pool);
        }
        EXPECT_EQ(machine.pool.used(), used_at_first);
    }

    std::string path = testing::TempDir() + "survey-" + std::to_string(getpid());
    model::Machine machine;
    u64 used_at_first = machine.pool.used();
    std::unique_ptr<Volumes> volumes = std::make_unique<Volumes>();
    std::unique_ptr<Survey> surveyor = std::make_unique<Survey>(*volumes, machine.pool, *this);
    const Volume* latest = nullptr;
    unsigned findings = 0;
};

} // namespace uw::cache
