// After any noise and the end of a frame, the reader finds the next frame whole.
#include "eventlog/frame.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    using Result = eventlog::FrameReader::Result;
    Bytes storage(input.ConsumeIntegralInRange(1, 600));
    eventlog::FrameReader reader(storage);
    for (const char noise : input.ConsumeRandomLengthString()) {
        if (reader.add(noise) == Result::intact) {
            check(reader.body().size() + sizeof(u32) <= storage.size());
        }
    }
    reader.add(eventlog::frame_end);

    const Bytes body = input.ConsumeBytes<u8>(512);
    Bytes wire(eventlog::FrameWriter::worst_size(body.size()));
    eventlog::Ring ring(wire);
    eventlog::FrameWriter writer(ring);
    writer.bytes(body);
    writer.finish();
    Result last = Result::incomplete;
    for (const u8 byte : std::span{wire}.first(ring.size())) {
        check(last == Result::incomplete && byte != '\n');
        last = reader.add(byte);
    }
    const bool fits = !body.empty() && body.size() + sizeof(u32) <= storage.size();
    check(fits ? last == Result::intact && std::ranges::equal(reader.body(), body)
               : last == Result::damaged);
}

} // namespace uw::model
