// `replay plain|anticipate`: serves recorded reads from a model of a spinning disk, and prints the
// nanoseconds that takes. Each line of input is SPACE SECTOR SECTORS THINKING_NANOSECONDS. A
// process asks for its next read that long after it has its last.
#include "introspect/scheduler/anticipator.hpp"

#include <cmath>
#include <deque>
#include <iostream>
#include <map>

namespace {

using namespace uw;
using scheduler::Anticipator;

// 7,200 turns a minute, 500 GB and 100 MB/s. A seek takes 1 to 15 ms, by the root of its length.
Ticks service_time(u64 head, const Anticipator::Job& job) {
    const double distance = std::abs(static_cast<double>(job.sector) - static_cast<double>(head));
    const double seek = distance == 0 ? 0 : 1e6 + 14e6 * std::sqrt(distance / 1e9) + 4.17e6;
    return static_cast<Ticks>(seek + job.sectors * 5120.0);
}

struct Read {
    Anticipator::Job job;
    Ticks thinking = 0;
};

struct Process {
    std::deque<Read> reads;
    Ticks due = 0;
};

Ticks replay(std::map<u64, Process> processes, bool anticipates) {
    const Clock clock(1'000'000'000, 0);
    Anticipator anticipator(clock);
    Ticks time = 0;
    for (u64 head = 0; !processes.empty();) {
        Ticks next_due = never;
        for (auto& entry : processes) {
            Process& process = entry.second;
            Anticipator::Job job = process.reads.front().job;
            job.space = anticipates ? entry.first : 0; // Then it serves the nearest at once.
            job.arrived = process.due;
            if (process.due <= time && anticipator.arrive(job)) {
                process.due = never;
            }
            next_due = std::min(next_due, process.due);
        }
        const auto job = anticipator.next(time);
        if (!job) {
            time = std::min(next_due, anticipator.deadline());
            continue;
        }
        time += service_time(head, *job);
        head = job->sector + job->sectors;
        anticipator.end(job->tag, time);
        Process& process = processes[job->tag];
        process.due = time + process.reads.front().thinking;
        process.reads.pop_front();
        if (process.reads.empty()) {
            processes.erase(job->tag);
        }
    }
    return time;
}

} // namespace

int main(int argc, char** argv) {
    std::map<u64, Process> processes;
    for (Read read{{.is_read = true}};
         std::cin >> read.job.tag >> read.job.sector >> read.job.sectors >> read.thinking;) {
        processes[read.job.tag].reads.push_back(read);
    }
    std::cout << replay(processes, argc == 2 && std::string_view{argv[1]} == "anticipate") << "\n";
}
