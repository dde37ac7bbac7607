#include "introspect/probes/questions.hpp"

#include "hv/base/bytes.hpp"
#include "hv/hypervisor.hpp"

namespace uw::probes {
namespace {

using orders::Register, orders::Reply, orders::Source;

// A task that faulted may be killed before it comes back for its answer.
constexpr u64 fault_answer_seconds = 10;

constexpr size_t index_of(Register name) {
    return static_cast<size_t>(name);
}

bool write_virtual(Cpu& cpu, Virtual address, std::span<const u8> bytes) {
    GuestMemory& memory = cpu.hypervisor().memory;
    return for_each_page(address, bytes.size(), [&](Virtual part, size_t done, size_t size) {
        const Translation found = memory.translate(cpu.vcpu().paging(), part);
        return found && memory.write(cpu.id(), found.address, bytes.subspan(done, size));
    });
}

} // namespace

Questions::Spot Questions::spot_of(const Cpu& cpu) {
    const Vcpu& vcpu = cpu.vcpu();
    return {vcpu.instruction_pointer().value, vcpu.read_register(Register::rsp),
            vcpu.privilege() == x86::user_privilege ? vcpu.paging().root.value : 0};
}

// One that the vCPU refuses stays as it is.
void Questions::set_registers(Cpu& cpu, std::span<const u64> values) {
    using x86::rflags::arithmetic;
    Vcpu& vcpu = cpu.vcpu();
    for (size_t index = 0; index < settable; ++index) {
        const u64 value = index == index_of(Register::rflags)
                              ? (vcpu.rflags() & ~arithmetic) | (values[index] & arithmetic)
                              : values[index];
        static_cast<void>(vcpu.write_register(static_cast<Register>(index), value));
    }
}

[[gnu::noinline]] bool Questions::ask(Hook& hook, Cpu& cpu, const Details& details,
                                      disk::Request* request) {
    const Locked locked(lock_);
    Question* question = std::ranges::find(all_, State::free, &Question::state);
    if (question == all_.end() || !hook.has_host) {
        ++hook.unanswered;
        return false;
    }
    ++open_count_;
    *question = {.number = ++last_number_,
                 .hook = &hook,
                 .spot = request == nullptr ? spot_of(cpu) : Spot{},
                 .request = request,
                 .details = details};
    for (size_t index = 0; u64 & value : question->registers) {
        value = cpu.read_register(static_cast<Register>(index++));
    }
    put_to_host(*question, cpu.id());
    return true;
}

void Questions::put_to_host(Question& question, CpuId cpu) {
    question.state = State::asked;
    question.cpu = cpu;
    question.due = now() + question.hook->patience;
    is_holding_ = true;
    hypervisor_.pause.impose(Pause::Hold::question,
                             {orders::Cause::question, cpu, question.hook->id});
    hypervisor_.reporter.emit(cpu, eventlog::ProbeHold{.question = question.number});
}

void Questions::close(Question& question) {
    question.state = State::free;
    --open_count_;
}

bool Questions::is_waiting_at(const Cpu& cpu) {
    const Locked locked(lock_);
    return std::ranges::any_of(all_, [&, spot = spot_of(cpu)](const Question& each) {
        return each.state != State::free && each.spot == spot;
    });
}

[[gnu::noinline]] std::optional<Questions::Result> Questions::find_and_resume(const Hook& hook,
                                                                              Cpu& cpu) {
    const Spot spot = spot_of(cpu);
    Question* question = nullptr;
    {
        const Locked locked(lock_);
        question = std::ranges::find_if(all_, [&](const Question& each) {
            return each.state != State::free && each.spot == spot &&
                   (each.hook->source == Source::exception) == (hook.source == Source::exception);
        });
        if (question == all_.end()) {
            return std::nullopt;
        }
        if (question->hook != &hook) {
            return Result{}; // This hook had its turn before the one that asked.
        }
        if (question->state == State::calling) {
            finish_call(*question, cpu);
        }
        if (question->state == State::asked) {
            return Result{.is_diverted = true};
        }
        if (question->reply != Reply::call) {
            set_registers(cpu, question->wanted);
            close(*question);
            return Result{cpu.vcpu().instruction_pointer().value != spot.rip,
                          question->reply == Reply::refuse ? Refusal{question->value} : Refusal{}};
        }
    }
    start_call(*question, cpu); // Watchers of the stack take locks of their own.
    return Result{.is_diverted = true};
}

// The function returns to this same trap, with the stack pointer that the host chose. If the stack
// cannot be written, as when a checkpoint's store is full, the task comes back for another try.
void Questions::start_call(Question& question, Cpu& cpu) {
    const u64 frame = question.wanted[index_of(Register::rsp)];
    const u64 return_address = question.spot.rip;
    if (!write_virtual(cpu, {frame}, std::span{question.data}.first(question.data_size)) ||
        !write_virtual(cpu, {frame - sizeof(u64)}, bytes_in(return_address))) {
        return;
    }
    const Locked locked(lock_);
    question.wanted[index_of(Register::rsp)] -= sizeof(u64);
    set_registers(cpu, question.wanted);
    question.spot.rsp = frame;
    question.state = State::calling;
}

void Questions::finish_call(Question& question, Cpu& cpu) {
    question.value = cpu.read_register(Register::rax);
    ++question.calls;
    if (!hypervisor_.memory.read(cpu.vcpu().paging(), {question.spot.rsp},
                                 std::span{question.data}.first(question.data_size), false)) {
        question.data_size = 0;
    }
    set_registers(cpu, question.registers);
    question.spot = spot_of(cpu);
    put_to_host(question, cpu.id());
}

std::optional<Questions::HeldRequest> Questions::take_answered_request() {
    const Locked locked(lock_);
    for (Question& each : all_) {
        if (each.state == State::answered && each.request != nullptr) {
            close(each);
            return HeldRequest{each.request, each.hook->id, each.reply == Reply::refuse};
        }
    }
    return std::nullopt;
}

void Questions::drop(const disk::Request& request) {
    const Locked locked(lock_);
    for (Question& each : all_) {
        if (each.state != State::free && each.request == &request) {
            close(each);
        }
    }
}

Outcome Questions::carry_out(const orders::Question& wanted, Order& order) {
    const Locked locked(lock_);
    const Question* first = nullptr;
    for (const Question& each : all_) {
        if (each.state == State::asked && each.number > wanted.after &&
            (first == nullptr || each.number < first->number)) {
            first = &each;
        }
    }
    if (first == nullptr) {
        return order.answer(orders::Question::Answer{});
    }
    return order.answer(orders::Question::Answer{.number = first->number,
                                                 .probe = first->hook->id,
                                                 .of_cpu = first->cpu,
                                                 .registers = first->registers,
                                                 .details = first->details,
                                                 .calls = first->calls,
                                                 .result = first->value,
                                                 .data = {first->data.data(), first->data_size}});
}

Outcome Questions::carry_out(const orders::Decide& answer, Order& order) {
    const Locked locked(lock_);
    Question* question = std::ranges::find_if(all_, [&](const Question& each) {
        return each.state == State::asked && each.number == answer.number;
    });
    if (question == all_.end() || answer.registers.size() != sizeof question->wanted) {
        return Outcome::bad_value;
    }
    if (answer.reply == Reply::call && question->hook->source > Source::returning) {
        return Outcome::unsupported;
    }
    std::memcpy(question->wanted.data(), answer.registers.data(), sizeof question->wanted);
    std::ranges::copy(answer.data, question->data.begin());
    question->data_size = answer.data.size();
    question->reply = answer.reply;
    question->value = answer.value;
    question->state = State::answered;
    question->due = now() + hypervisor_.clock.seconds(fault_answer_seconds);
    follow_answers();
    return order.answer(orders::Decide::Answer{.calls = question->calls});
}

void Questions::follow_answers() {
    if (is_holding_ && std::ranges::count(all_, State::asked, &Question::state) == 0) {
        is_holding_ = false;
        hypervisor_.pause.lift(Pause::Hold::question, "order");
    }
}

void Questions::expire() {
    const Locked locked(lock_);
    for (Question& each : all_) {
        const bool is_overdue = now() > each.due;
        if (each.state == State::asked && (is_overdue || !each.hook->has_host)) {
            ++each.hook->unanswered;
            std::copy_n(each.registers.begin(), settable, each.wanted.begin());
            each.reply = each.hook->unless_answered ? Reply::refuse : Reply::proceed;
            each.value = each.hook->unless_answered.value_or(0);
            each.state = State::answered;
            each.due = now() + hypervisor_.clock.seconds(fault_answer_seconds);
        } else if (each.state == State::answered && each.hook->source == Source::exception &&
                   is_overdue) {
            close(each);
        }
    }
    follow_answers();
}

bool Questions::needs(const Hook& hook) {
    bool is_needed = false;
    const auto look_at = [&](const Question& each) {
        is_needed = is_needed || (each.state != State::free && each.hook == &hook);
    };
    const Locked locked(lock_);
    std::ranges::for_each(all_, look_at);
    for (const auto& moment : moments_) {
        moment.for_each(look_at);
    }
    return is_needed;
}

// A disk request that was held is submitted anew after a rollback.
bool Questions::remember(size_t moment) {
    const Locked locked(lock_);
    return std::ranges::all_of(all_, [&](const Question& each) {
        return each.state == State::free || each.request != nullptr ||
               moments_[moment].add(hypervisor_.pool, each);
    });
}

void Questions::recall(size_t moment) {
    const Locked locked(lock_);
    std::ranges::for_each(all_, [](Question& each) { each.state = State::free; });
    open_count_ = 0;
    moments_[moment].for_each([&](const Question& kept) {
        if (Question& question = all_[open_count_++] = kept; question.state == State::asked) {
            put_to_host(question, boot_cpu);
        }
    });
    follow_answers();
}

void Questions::forget(size_t moment) {
    moments_[moment].clear(hypervisor_.pool);
}

} // namespace uw::probes
