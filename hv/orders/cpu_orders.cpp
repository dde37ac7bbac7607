#include "hv/orders/cpu_orders.hpp"

#include "hv/hypervisor.hpp"

namespace uw {

using orders::Register;

template <class Work>
Outcome CpuOrders::on_started_cpu(u64 id, Work work) {
    if (id >= hypervisor_.cpus.size()) {
        return Outcome::bad_value;
    }
    Cpu& cpu = *hypervisor_.cpus[id];
    Outcome outcome = Outcome::not_started;
    const bool ran = hypervisor_.doorbells.run_on(cpu.id(), [&] {
        if (cpu.vcpu().activity() != Vcpu::Activity::unstarted) {
            outcome = work(cpu);
        }
    });
    return ran ? outcome : Outcome::not_started;
}

Outcome CpuOrders::carry_out(const orders::Poll&, Order& order) {
    const Pause::State state = hypervisor_.pause.state();
    return order.answer(orders::Poll::Answer{.paused = state.paused,
                                             .runs = state.runs,
                                             .cause = state.reason.cause,
                                             .by_cpu = state.reason.cpu,
                                             .probe = state.reason.probe});
}

Outcome CpuOrders::carry_out(const orders::Pause&, Order& order) {
    hypervisor_.pause.begin({});
    return order.answer(orders::Pause::Answer{.runs = hypervisor_.pause.state().runs});
}

Outcome CpuOrders::carry_out(const orders::Resume&, Order&) {
    hypervisor_.pause.end("order");
    return Outcome::done;
}

Outcome CpuOrders::carry_out(const orders::Registers& wanted, Order& order) {
    std::array<u64, count_of(Register{})> values{};
    orders::Registers::Answer answer{.activity = orders::Activity::unstarted};
    const Outcome outcome = on_started_cpu(wanted.of_cpu, [&](Cpu& cpu) {
        for (size_t index = 0; index < values.size(); ++index) {
            values[index] = cpu.read_register(static_cast<Register>(index));
        }
        answer = {cpu.vcpu().is_halted() ? orders::Activity::halted : orders::Activity::running,
                  values};
        return Outcome::done;
    });
    return outcome == Outcome::bad_value ? outcome : order.answer(answer);
}

Outcome CpuOrders::carry_out(const orders::SetRegister& change, Order&) {
    if (!hypervisor_.pause.state().paused) {
        return Outcome::not_paused;
    }
    return on_started_cpu(change.of_cpu, [&](Cpu& cpu) {
        return cpu.vcpu().write_register(change.name, change.value) ? Outcome::done
                                                                    : Outcome::bad_value;
    });
}

Outcome CpuOrders::carry_out(const orders::Step& step, Order& order) {
    if (const Pause::State state = hypervisor_.pause.state(); !state.paused || state.is_held) {
        return state.is_held ? Outcome::impasse : Outcome::not_paused;
    }
    const Outcome outcome = on_started_cpu(step.of_cpu, [](Cpu& cpu) {
        cpu.vcpu().wake();
        cpu.step_once();
        return Outcome::done;
    });
    if (outcome != Outcome::done) {
        return outcome;
    }
    hypervisor_.pause.let_one_step(step.of_cpu);
    return order.continue_as(*this);
}

bool CpuOrders::can_advance() {
    return hypervisor_.pause.state().paused;
}

Outcome CpuOrders::advance(Order& order) {
    return order.answer(orders::Step::Answer{.runs = hypervisor_.pause.state().runs});
}

} // namespace uw
