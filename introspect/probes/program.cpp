#include "introspect/probes/program.hpp"

namespace uw::probes {
namespace {

using orders::Operation;

bool is_skip(Operation operation) {
    return operation == Operation::skip_if_equal || operation == Operation::skip_unless_equal ||
           operation == Operation::skip_if_below || operation == Operation::skip_if_missing;
}

Program::Instruction read_instruction(eventlog::FieldReader& code) {
    Program::Instruction instruction{};
    code.read(instruction.operation);
    instruction.a = code.number_below(Program::variables);
    instruction.b = code.number_below(Program::variables);
    switch (instruction.operation) {
    case Operation::get_register:
        instruction.n = code.number_below(count_of(orders::Register{}));
        break;
    case Operation::consult:
        instruction.n = code.number_below(count_of(orders::Query{}));
        break;
    default:
        instruction.n = code.number();
    }
    return instruction;
}

} // namespace

bool Program::is_valid(std::span<const u8> code) {
    eventlog::FieldReader reader(code);
    size_t length = 0;
    u64 furthest_skip = 0;
    for (; !reader.at_end(); ++length) {
        const Instruction each = read_instruction(reader);
        if (is_skip(each.operation)) {
            furthest_skip = std::max(furthest_skip, length + 1 + std::min<u64>(each.n, max_length));
        }
    }
    return !reader.failed() && length <= max_length && furthest_skip <= length;
}

void Program::load(std::span<const u8> code) {
    instructions_.clear();
    for (eventlog::FieldReader reader(code); !reader.at_end();) {
        instructions_.push_back(read_instruction(reader));
    }
    instructions_.push_back({Operation::stop, 0, 0, 0});
}

} // namespace uw::probes
