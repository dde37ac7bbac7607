#include "introspect/probes/interpreter.hpp"

namespace uw::probes {

[[gnu::noinline, gnu::flatten]] std::optional<u64> run(const Program& program,
                                                       VirtualReader& memory, Occasion* occasion,
                                                       u64 argument, Values& values) {
    using enum orders::Operation;
    constexpr u64 word_bits = 64;
    std::array<u64, Program::variables> value{argument};
    std::array<bool, Program::variables> missing{};

    for (const Program::Instruction* at = program.instructions();; ++at) {
        const size_t a = at->a;
        const size_t b = at->b;
        const auto assign = [&](u64 result, bool is_missing) {
            value[a] = result;
            missing[a] = is_missing;
        };
        const auto load = [&]<class T>(T) {
            const auto word = missing[b] ? VirtualReader::Word{} : memory.load<T>(value[b] + at->n);
            assign(word.value, !word.present);
        };
        const auto either_missing = [&] { return missing[a] || missing[b]; };
        const auto perform = [&](bool lacks_operand) {
            return occasion == nullptr || lacks_operand
                       ? std::nullopt
                       : occasion->perform(*at, value[a], value[b]);
        };
        const auto assign_answer = [&](std::optional<u64> answer) {
            assign(answer.value_or(0), !answer);
        };

        switch (at->operation) {
        case stop:
            return missing[0] ? std::nullopt : std::optional{value[0]};
        case set:
            assign(at->n, false);
            break;
        case get_register:
            assign(occasion != nullptr ? occasion->read(static_cast<orders::Register>(at->n)) : 0,
                   occasion == nullptr);
            break;
        case add:
            assign(value[b] + at->n, missing[b]);
            break;
        case sum:
            assign(value[a] + value[b], either_missing());
            break;
        case difference:
            assign(value[a] - value[b], either_missing());
            break;
        case load1:
            load(u8{});
            break;
        case load2:
            load(u16{});
            break;
        case load4:
            load(u32{});
            break;
        case load8:
            load(u64{});
            break;
        case skip_if_equal:
            at += value[a] == value[b] && !either_missing() ? at->n : 0;
            break;
        case skip_unless_equal:
            at += value[a] == value[b] && !either_missing() ? 0 : at->n;
            break;
        case put_number:
            missing[a] ? values.put_missing() : values.put_number(value[a]);
            break;
        case put_bytes:
            either_missing() ? values.put_missing()
                             : values.put_bytes(memory, {value[a], value[b]}, at->n);
            break;
        case put_string:
            missing[a] ? values.put_missing() : values.put_string(memory, value[a], at->n);
            break;
        case prepend:
            either_missing() ? values.mark_missing()
                             : values.prepend(memory, {value[a], value[b]}, at->n);
            break;
        case mark_truncated:
            values.mark_truncated();
            break;
        case product:
            assign(value[a] * value[b], either_missing());
            break;
        case bit_and:
            assign(value[a] & value[b], either_missing());
            break;
        case bit_or:
            assign(value[a] | value[b], either_missing());
            break;
        case bit_xor:
            assign(value[a] ^ value[b], either_missing());
            break;
        case shift_left:
            assign(value[a] << value[b] % word_bits, either_missing());
            break;
        case shift_right:
            assign(value[a] >> value[b] % word_bits, either_missing());
            break;
        case shift_signed:
            assign(static_cast<std::int64_t>(value[a]) >> value[b] % word_bits, either_missing());
            break;
        case skip_if_below:
            at += value[a] < value[b] && !either_missing() ? at->n : 0;
            break;
        case skip_if_missing:
            at += either_missing() ? at->n : 0;
            break;
        case get_detail:
            assign_answer(perform(false));
            break;
        case look_up:
        case note:
        case forget:
        case consult:
            assign_answer(perform(either_missing()));
            break;
        case match:
        case report:
        case alert:
        case ask:
            perform(false);
            break;
        case refuse:
            perform(missing[a]);
            break;
        default:
            __builtin_unreachable(); // The program was checked.
        }
    }
}

} // namespace uw::probes
