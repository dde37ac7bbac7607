// The parts of the AMD back end that need no processor. tests/boot/test_amd.py has the rest.
#include "hv/svm/code_view.hpp"
#include "hv/svm/inbox.hpp"
#include "hv/svm/npt_format.hpp"
#include "tests/unit/hv/machine.hpp"

#include <gtest/gtest.h>

namespace uw::svm {
namespace {

using namespace model;

constexpr Physical code{ram.start + 5 * page_size};
constexpr Physical next_code{code.value + page_size};
constexpr Physical far_code{700 * gib};
constexpr Physical data{ram.start + 64 * mib};
constexpr Virtual somewhere{0x1000};
constexpr Virtual elsewhere{0x2000};

// As the manual has a processor walk them: each level can take a right away.
Access allowed(u64 root, Physical page) {
    u64 table = root;
    u64 granted = ~u64{0};
    u64 denied = 0;
    for (unsigned shift = 39;; shift -= 9) {
        const u64 entry = word_at(table + 8 * (page.value >> shift & 511));
        granted &= entry;
        denied |= entry;
        if ((granted & 5) != 5) {
            return Access::none;
        }
        if (shift == 12 || (entry & 0x80) != 0) {
            return Access::read | ((granted & 2) != 0 ? Access::write : Access::none) |
                   (denied >> 63 != 0 ? Access::none : Access::execute);
        }
        table = entry & 0xf'ffff'ffff'f000;
    }
}

struct CodeViewTest : testing::Test, PageWatcher {
    CodeViewTest() { EXPECT_TRUE(watches.map_all_memory()); }

    void hide(Physical page) {
        EXPECT_TRUE(watches.watch(on_data, page_at(page)));
        view->rebase(watches.root_address());
    }

    Machine machine;
    NptFormat format{true};
    PageWatches watches{machine.pool, *machine.pool.make<x86::Table>(), format, machine.doorbells,
                        40,           mtrrs_from(Options{}.mtrrs, 40)};
    PageWatches::Watch on_data =
        watches.add_watcher(*this, Access::read | Access::write).value_or(PageWatches::Watch{});
    std::unique_ptr<CodeView> view = std::make_unique<CodeView>(watches.root_address());
};

TEST_F(CodeViewTest, HiddenCodeCanBeReadOnlyWhileNothingElseCanRun) {
    hide(code);
    EXPECT_EQ(allowed(view->root(), code), Access::none);
    view->follow(code, somewhere);
    EXPECT_EQ(allowed(view->root(), code), Access::read | Access::execute);
    for (const Physical other : {next_code, data, far_code}) {
        EXPECT_EQ(allowed(view->root(), other), Access::read | Access::write);
    }
    view->follow(data, elsewhere);
    EXPECT_EQ(view->root(), watches.root_address());
}

TEST_F(CodeViewTest, AnInstructionInTwoPagesGetsBothHoweverFarApartAndLarge) {
    hide(code);
    view->follow(far_code, somewhere);
    view->follow(code, somewhere);
    EXPECT_EQ(allowed(view->root(), code), Access::read | Access::execute);
    EXPECT_EQ(allowed(view->root(), far_code), Access::all);
    EXPECT_EQ(allowed(view->root(), far_code + page_size), Access::read | Access::write);
}

TEST_F(CodeViewTest, OneHiddenPageDoesNotShowAnother) {
    hide(code);
    hide(next_code);
    view->follow(code, somewhere);
    view->follow(next_code, elsewhere);
    EXPECT_EQ(allowed(view->root(), code), Access::none);
}

TEST_F(CodeViewTest, AWatchOnFetchesClosesAPageThatWasOpen) {
    hide(code);
    view->follow(code, somewhere);
    const auto on_all = watches.add_watcher(*this, Access::all).value_or(on_data);
    ASSERT_TRUE(watches.watch(on_all, page_at(code)));
    view->rebase(watches.root_address());
    EXPECT_EQ(allowed(view->root(), code), Access::none);
}

TEST_F(CodeViewTest, NothingRunsBehindTheFence) {
    hide(code);
    view->follow(code, somewhere);
    EXPECT_EQ(allowed(view->fenced_root(), code), Access::none);
    EXPECT_EQ(allowed(view->fenced_root(), data), Access::read | Access::write);
}

TEST(InboxTest, OnlyTheFirstStartupAfterAnInitCountsHoweverSoonItComes) {
    Inbox inbox;
    u64 address = 0;
    inbox.send_startup(1);
    EXPECT_FALSE(inbox.take_startup(address));
    inbox.send_init();
    inbox.send_startup(2);
    inbox.send_startup(3);
    EXPECT_FALSE(inbox.take_startup(address));
    EXPECT_TRUE(inbox.take_init());
    EXPECT_TRUE(inbox.take_startup(address));
    EXPECT_EQ(address, 0x2000);
    inbox.send_startup(4);
    EXPECT_FALSE(inbox.take_startup(address));
}

TEST(InboxTest, AnInitTakesBackAStartupThatWasNotYetSeen) {
    Inbox inbox;
    u64 address = 0;
    inbox.send_init();
    inbox.send_startup(2);
    inbox.send_init();
    EXPECT_TRUE(inbox.take_init());
    EXPECT_FALSE(inbox.take_startup(address));
}

} // namespace
} // namespace uw::svm
