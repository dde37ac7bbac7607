// A trusted program's socket calls, between a kernel and a network stack that both say anything.
// Nothing goes where the manifest forbids or for anyone else, and data moves only to and from the
// process's own pages.
#include "hv/vmx/vmcs.hpp"
#include "introspect/trust/socket_calls.hpp"
#include "tests/fuzz/playground.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <cstring>

namespace uw::model {
namespace {

using namespace trust;
using orders::Register;

// The pages from address 0 on. The playground holds their tables.
enum Page : u8 { absent, structures, kernel_stack, secret, own, read_only, ours, page_count };

constexpr u8 secret_byte = 0x5e;
constexpr u8 received_byte = 0xda;
constexpr Program::Destination allowed{0x0a00'0200, 0xffff'ff00, 80, 80};

constexpr u64 address_in(Page page, u64 offset = 0) {
    return page * page_size + offset;
}

std::span<u8, page_size> frame_of(Page page) {
    return std::span<u8, page_size>{pointer_to<u8>(playground.end() + address_in(page)), page_size};
}

bool holds_only(std::span<const u8> bytes, u8 one, u8 other) {
    return std::ranges::all_of(bytes, [&](u8 byte) { return byte == one || byte == other; });
}

// Each structure has the fields of all kinds, and then a `sockaddr_in` and some `iovec`.
constexpr u64 structure_size = 512;
constexpr u64 structure_count = 4;
constexpr u64 name_offset = 256;
constexpr u64 segments_offset = 272;

constexpr u64 offset_of(Fact fact) {
    return 8 * static_cast<u64>(fact);
}

class World final : public Membership {
public:
    explicit World(FuzzedDataProvider& from) : input(from) {
        map_pages();
        for (size_t index = 0; index < kernel_.facts.size(); ++index) {
            kernel_.facts[index] = offset_of(static_cast<Fact>(index));
        }
        for (u64 index = 0; index < structure_count; ++index) {
            fill_structure(address_in(structures, index * structure_size), index % 2 == 0);
        }
    }

    void step() {
        switch (input.ConsumeIntegralInRange(0, 9)) {
        case 0:
            write(any_structure() + 8 * input.ConsumeIntegralInRange<u64>(0, 39), any_value());
            break;
        case 1:
            caller_.program = input.ConsumeBool() ? 1 : 0;
            caller_.state = input.ConsumeBool() ? Member::State::trusted : Member::State::ended;
            network_.is_withheld = input.ConsumeIntegral<u8>() > 200;
            break;
        case 2:
            calls_->look(false);
            break;
        case 3:
            write(any_structure() + name_offset, any_name());
            break;
        case 4:
            write(any_structure() + offset_of(Fact::iterator_start), any_place());
            break;
        default:
            make_call();
        }
    }

    void check_memory() const {
        check(holds_only(frame_of(own), 0, received_byte) && holds_only(frame_of(read_only), 0, 0));
        check(holds_only(frame_of(secret), secret_byte, secret_byte));
    }

    // Outside a call, the sockets of a new stack are only put back as they were.
    void check_order(const net::Network::Call& wanted) const {
        check(holds_only(wanted.in, 0, received_byte));
        const bool moves_data = !wanted.in.empty() || !wanted.out.empty();
        check(!moves_data || caller_.is_trusted());
        if (wanted.kind == UW_SEND || wanted.kind == UW_CONNECT) {
            const net::Endpoint peer = wanted.endpoint;
            check(peer.address == 0 || ((peer.address & allowed.mask) == allowed.address &&
                                        peer.port == allowed.first_port));
        }
        check(wanted.kind != UW_SEND || !network_.is_withheld);
    }

    FuzzedDataProvider& input;

private:
    std::optional<Member> trusted_on(CpuId) override {
        return caller_.is_trusted() ? std::optional{caller_} : std::nullopt;
    }
    u64 space_on(CpuId) override { return 1; }

    static const Manifest& manifest() {
        static const Manifest* const only = [] {
            static constexpr Program::Run run{0, 1};
            const orders::TrustProgram program{
                .name = "program",
                .runs = {reinterpret_cast<const u8*>(&run), sizeof run},
                .limited = true,
                .destinations = {reinterpret_cast<const u8*>(&allowed), sizeof allowed}};
            auto* made = new Manifest;
            check(made->add(program) && made->add(program));
            return made;
        }();
        return *only;
    }

    static void map_pages() {
        using namespace x86::entry;
        std::memset(pointer_to<void>(playground.start), 0,
                    playground.size + address_in(page_count));
        std::ranges::fill(frame_of(secret), secret_byte);
        u64 table = playground.start;
        for (; table + page_size < playground.end(); table += page_size) {
            word_at(table) = (table + page_size) | present | writable | user;
        }
        for (const Page page : {structures, kernel_stack, secret, own, read_only, ours}) {
            word_at(table + u64{8} * page) =
                (page == ours ? forbidden.start : address_of(frame_of(page).data())) | present |
                (page == secret || page == read_only ? 0 : writable) | (page >= own ? user : 0);
        }
        vmx::guest::efer.write(x86::efer::long_mode_active);
        vmx::guest::cr3.write(playground.start);
    }

    static void write(u64 address, u64 value) { word_at(playground.end() + address) = value; }

    static u64 name_of(net::Endpoint peer) {
        const SocketAddress name = SocketAddress::of(peer);
        return name.family | u64{name.port} << 16 | u64{name.number} << 32;
    }

    void fill_structure(u64 at, bool is_stream) {
        const auto set = [&](Fact fact, u64 value) { write(at + offset_of(fact), value); };
        for (const Fact fact : {Fact::current, Fact::task_memory, Fact::socket_sock,
                                Fact::socket_file, Fact::sock_receive_timeout}) {
            set(fact, at);
        }
        set(Fact::socket_type, is_stream ? 1 : 2);
        set(Fact::sock_family, SocketAddress::internet);
        set(Fact::sock_protocol, is_stream ? 6 : 17);
        set(Fact::message_name, at + name_offset);
        set(Fact::message_name_size, sizeof(SocketAddress));
        set(Fact::iterator_kind, kernel_[is_stream ? Fact::one_buffer : Fact::many_buffers]);
        set(Fact::iterator_start, is_stream ? address_in(own) : at + segments_offset);
        set(Fact::iterator_segments, 2);
        write(at + name_offset, name_of({allowed.address, allowed.first_port}));
        for (const u64 segment : {at + segments_offset, at + segments_offset + sizeof(Range)}) {
            write(segment, address_in(own));
            write(segment + 8, page_size);
        }
    }

    u64 any_structure() {
        return address_in(
            structures, structure_size * input.ConsumeIntegralInRange<u64>(0, structure_count - 1));
    }

    u64 any_place() { return input.ConsumeIntegralInRange<u64>(0, address_in(page_count)); }

    u64 any_name() {
        return name_of({input.PickValueInArray<u32>({0, allowed.address, 0x7f00'0001, 1}),
                        input.PickValueInArray<u16>({0, 80, 81})});
    }

    u64 any_value() {
        switch (input.ConsumeIntegralInRange(0, 5)) {
        case 0:
            return any_structure();
        case 1:
            return any_structure() + name_offset;
        case 2:
            return any_place();
        case 3:
            return input.ConsumeIntegral<std::int16_t>();
        case 4:
            return any_name();
        default:
            return input.ConsumeIntegral<u64>();
        }
    }

    // A helper that it is sent to returns anything, and may have changed the notes on the stack.
    void make_call() {
        check(vcpu_.write_register(Register::rsp, address_in(kernel_stack, page_size - 8)));
        vmx::guest::base[vmx::gs].write(any_structure());
        vcpu_.registers()[x86::Gpr::rdi] = any_structure();
        for (const x86::Gpr name : {x86::Gpr::rsi, x86::Gpr::rdx, x86::Gpr::rcx}) {
            vcpu_.registers()[name] = any_value();
        }
        auto site = static_cast<Site>(input.ConsumeIntegralInRange<u8>(0, count_of(Site{}) - 1));
        while (serve(site) == Next::Kind::call && input.ConsumeBool()) {
            const u64 frame = vcpu_.read_register(Register::rsp) + 8;
            if (input.ConsumeBool() && frame / page_size == kernel_stack) {
                write(frame + 8 * input.ConsumeIntegralInRange<u64>(1, 10), any_value());
            }
            check(vcpu_.write_register(Register::rsp, frame));
            vcpu_.registers()[x86::Gpr::rax] = any_value();
            site = Site::wake;
        }
    }

    Next::Kind serve(Site site) {
        KernelCall call(1, vcpu_, machine().memory, kernel_, site);
        const Next next = calls_->serve(call);
        call.go_on(next);
        return next.kind;
    }

    Vcpu& vcpu_ = *machine().cpu(1).vcpu;
    QuietLink link_;
    UwNetwork settings_{};
    net::Network network_{settings_, link_.clock};
    Kernel kernel_;
    Member caller_{.state = Member::State::trusted};
    std::unique_ptr<SocketCalls> calls_ = std::make_unique<SocketCalls>(
        network_, link_.reporter, machine().pool, link_.clock, manifest(), *this);
};

std::unique_ptr<World> world;

net::Endpoint any_endpoint() {
    return {world->input.ConsumeBool() ? 1 : allowed.address, world->input.ConsumeIntegral<u8>()};
}

} // namespace

void fuzz(FuzzedDataProvider& input) {
    world = std::make_unique<World>(input);
    while (input.remaining_bytes() != 0) {
        world->step();
    }
    world->check_memory();
}

} // namespace uw::model

// The stack, as far as the real Network would pass it on.
namespace uw::net {

using model::world;

AddressText spell(u32) {
    return {};
}

Network::Answer Network::call(const Call& wanted) {
    world->check_order(wanted);
    FuzzedDataProvider& input = world->input;
    const u8 choice = input.ConsumeIntegral<u8>();
    if (choice == 255) {
        ++life_;
        return {-UW_ENETDOWN, {}};
    }
    stirred_ |= bit(choice % UW_SOCKETS);
    int result = choice < 128 ? 0 : input.ConsumeIntegral<std::int16_t>();
    result = wanted.in.empty() ? result : std::min(result, static_cast<int>(wanted.in.size()));
    std::ranges::fill(wanted.out.first(std::min<size_t>(std::max(result, 0), wanted.out.size())),
                      model::received_byte);
    return {result, model::any_endpoint()};
}

UwSocketState Network::state_of(u32) { // NOLINT(readability-convert-member-functions-to-static)
    return {world->input.ConsumeIntegral<u8>(), world->input.ConsumeIntegral<u16>(),
            model::any_endpoint(), model::any_endpoint()};
}

} // namespace uw::net
