// The orders that reach guest memory, with any fields and over any page tables.
#include "hv/orders/memory_orders.hpp"
#include "introspect/probes/fetch_job.hpp"
#include "tests/fuzz/playground.hpp"
#include "tests/unit/orders/quiet_link.hpp"

namespace uw::model {
namespace {

class SpelledOrder final : public Order {
public:
    SpelledOrder(u64 type, const Bytes& fields) {
        type_ = type;
        fields_ = eventlog::FieldReader{fields};
    }

    Outcome carry_out(const orders::Fetch& fetch, Order& order) {
        return fetch_->start(fetch, order);
    }

    // A long job is the host's right, so it is cut off.
    void run() {
        static QuietLink link;
        static MemoryOrders subject(machine().memory, link.reporter);
        Outcome outcome = subject.obey(*this);
        outcome = outcome == Outcome::unknown_order ? offer<orders::Fetch>(*this) : outcome;
        for (int pieces = 0; outcome == Outcome::busy && pieces < 8; ++pieces) {
            outcome = job_->advance(*this);
        }
        link.reporter.drain();
        link.sent.clear();
    }

private:
    bool send_spelled(Outcome) override { return true; }

    std::unique_ptr<probes::FetchJob> fetch_ = std::make_unique<probes::FetchJob>(machine().memory);
};

} // namespace

// All these orders start with a root, a count of levels, and an address or a size.
void fuzz(FuzzedDataProvider& input) {
    const Paging paging = scatter(input);
    const u64 type = input.PickValueInArray({orders::Translate::type_id, orders::Read::type_id,
                                             orders::Write::type_id, orders::Search::type_id,
                                             orders::Hash::type_id, orders::Fetch::type_id});
    Bytes fields;
    if (input.ConsumeBool()) {
        for (const u64 number :
             {paging.root.value, input.PickValueInArray<u64>({0, 4, 5}), any_address(input)}) {
            eventlog::spell_number(number, [&](u8 byte) { fields.push_back(byte); });
        }
    }
    std::ranges::copy(input.ConsumeRemainingBytes<u8>(), std::back_inserter(fields));
    SpelledOrder(type, fields).run();
}

} // namespace uw::model
