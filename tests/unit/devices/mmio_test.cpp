#include "hv/devices/mmio.hpp"

#include "hv/vmx/vmcs.hpp"
#include "tests/unit/hv/machine.hpp"
#include "tests/unit/orders/quiet_link.hpp"

#include <gtest/gtest.h>

namespace uw {
namespace {

using namespace model;

constexpr Physical page{ram.start + mib};
constexpr u64 load_into_eax = 0x078b;

struct MmioTest : testing::Test, RamWatcher {
    MmioTest() {
        cpu = machine.cpu(0).vcpu.get();
        vmx::guest::efer.write(0); // No paging.
        vmx::guest::cr0.write(0);
        word_at(ram.start) = load_into_eax;
        EXPECT_TRUE(cpu->write_register(orders::Register::rip, ram.start));
        EXPECT_TRUE(mmio.prepare() && mmio.watch(*this, page));
    }

    void before_access(CpuId, Physical) override { ++accesses; }

    Verdict fault_at(Physical address) {
        return machine.watches.before_access(machine.watches.find(address), 0, address,
                                             Access::read, Origin::guest);
    }

    static inline Vcpu* cpu = nullptr;
    Machine machine{{.cpus = 1}};
    QuietLink link;
    Mmio mmio{machine.watches, machine.memory, link.reporter, [](CpuId) -> Vcpu& { return *cpu; }};
    unsigned accesses = 0;
};

TEST_F(MmioTest, APlainReadOfWatchedRamIsCarriedOut) {
    word_at(page.value + 8) = 0x1234;
    EXPECT_EQ(fault_at(page + 8), Verdict::handled);
    EXPECT_EQ(cpu->registers()[x86::Gpr::rax], 0x1234);
    EXPECT_EQ(accesses, 1);
}

TEST_F(MmioTest, OneThatMayHaveBegunInThePageBeforeIsLeftToTheProcessor) {
    EXPECT_EQ(fault_at(page), Verdict::allow);
    EXPECT_EQ(cpu->instruction_pointer().value, ram.start);
    EXPECT_EQ(accesses, 1);
}

} // namespace
} // namespace uw
