// A survey of a spoiled disk ends soon, and keeps no memory. The input changes what each read
// gives.
#include "introspect/cache/survey.hpp"
#include "tests/fuzz/playground.hpp"

#include <fstream>

namespace uw::model {
namespace {

struct Listener final : cache::Survey::Listener {
    void found(const cache::Volume& volume) override { check(volume.is_used()); }
};

// Empty if they lie past the end.
Bytes read(std::ifstream& image, Range sectors) {
    Bytes data(sectors.size * disk::sector_size);
    image.clear();
    image.seekg(static_cast<std::streamoff>(sectors.start * disk::sector_size));
    image.read(reinterpret_cast<char*>(data.data()), std::ssize(data));
    return image ? data : Bytes{};
}

void spoil(Bytes& data, FuzzedDataProvider& input) {
    while (!data.empty() && input.ConsumeBool()) {
        const size_t size = bit(input.ConsumeIntegralInRange(0, 3));
        const size_t at = input.ConsumeIntegral<u16>() * size % data.size();
        input.ConsumeData(&data[at], size);
    }
}

} // namespace

void fuzz(FuzzedDataProvider& input) {
    static std::array images{std::ifstream(IMAGES "/ext4.img"), std::ifstream(IMAGES "/ext3.img"),
                             std::ifstream(IMAGES "/ntfs.img"), std::ifstream(IMAGES "/gpt.img")};
    static cache::Volumes volumes;
    std::ifstream& image = images[input.ConsumeIntegralInRange<size_t>(0, images.size() - 1)];
    check(image.is_open());

    PagePool& pool = machine().pool;
    const u64 used = pool.used();
    Listener listener;
    const auto survey = std::make_unique<cache::Survey>(volumes, pool, listener);
    for (int round = input.ConsumeIntegralInRange(1, 2); round > 0; --round) {
        survey->begin(0);
        for (unsigned reads = 0; survey->wanted().size != 0; ++reads) {
            check(survey->wanted().size <= cache::sectors_a_page && reads < 100'000);
            Bytes data = read(image, survey->wanted());
            spoil(data, input);
            survey->take(data);
        }
    }
    for (cache::Volume& volume : volumes) {
        volume.forget(pool);
    }
    check(pool.used() == used);
}

} // namespace uw::model
