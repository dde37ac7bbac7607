#include "hv/hypercall.h"
#include "introspect/compartments/roster.hpp"
#include "tests/unit/hv/machine.hpp"

#include <gtest/gtest.h>
#include <memory>

namespace uw::compartments {
namespace {

constexpr u64 task = 0x1000;
constexpr u64 object = 0x2000;
constexpr UwHostService service{.inode = 7, .device = 9};

UwEntry entry_for(const std::string& name, bool starts = true) {
    UwEntry entry{.name = {}, .starts = starts, .service_count = 0, .services = {}};
    name.copy(entry.name, sizeof entry.name);
    return entry;
}

struct RosterTest : testing::Test {
    Number enter(u64 who, const UwEntry& entry) const {
        EXPECT_EQ(roster->enter(who, entry), UW_STATUS_OK);
        return roster->owner_of(who);
    }

    std::string compartment_of(u64 thing) const {
        return std::string{roster->name_of(roster->owner_of(thing)).text()};
    }

    std::unique_ptr<Roster> roster = std::make_unique<Roster>();
};

TEST_F(RosterTest, ThoseWhoGiveOneNameShareACompartment) {
    const Number first = enter(task, entry_for("a"));
    EXPECT_EQ(enter(task + 1, entry_for("a", false)), first);
    EXPECT_NE(enter(task + 2, entry_for("ab")), first);
    EXPECT_EQ(compartment_of(task + 3), "");
}

TEST_F(RosterTest, AMemberCannotEnterAnother) {
    enter(task, entry_for("a"));
    EXPECT_EQ(roster->enter(task, entry_for("b")), UW_STATUS_NONSENSE);
    EXPECT_EQ(compartment_of(task), "a");
}

TEST_F(RosterTest, AHostileEntryIsBounded) {
    const std::string longest(UW_MAX_COMPARTMENT_NAME, 'x');
    UwEntry entry = entry_for(longest);
    entry.service_count = UW_MAX_HOST_SERVICES + 1;
    EXPECT_EQ(roster->enter(task, entry), UW_STATUS_NONSENSE);
    EXPECT_EQ(roster->enter(task, entry_for("")), UW_STATUS_NONSENSE);
    enter(task, entry_for(longest));
    EXPECT_EQ(compartment_of(task), longest);
    for (const Number unknown : {Number{2}, Number{Roster::capacity + 1}, ~Number{0}}) {
        EXPECT_FALSE(roster->assign(object, unknown));
        EXPECT_FALSE(roster->lists(unknown, service));
        EXPECT_EQ(roster->name_of(unknown).text(), "");
    }
}

TEST_F(RosterTest, ACompartmentLastsWhileItOwnsAnything) {
    ASSERT_TRUE(roster->assign(object, enter(task, entry_for("a"))));
    ASSERT_TRUE(roster->assign(task, outside));
    EXPECT_EQ(compartment_of(object), "a");
    ASSERT_TRUE(roster->assign(object, outside));
    EXPECT_EQ(roster->enter(task, entry_for("a", false)), UW_STATUS_OFF);
}

TEST_F(RosterTest, OnlyAStartChangesTheServices) {
    UwEntry entry = entry_for("a");
    entry.services[entry.service_count++] = service;
    const Number number = enter(task, entry);
    enter(task + 1, entry_for("a", false));
    EXPECT_TRUE(roster->lists(number, service));
    EXPECT_FALSE(roster->lists(number, {service.inode, service.device + 1}));
    EXPECT_FALSE(roster->lists(enter(task + 2, entry_for("b")), service));
    enter(task + 3, entry_for("a"));
    EXPECT_FALSE(roster->lists(number, service));
}

TEST_F(RosterTest, AFullCompartmentLeavesRoomForOthers) {
    const Number greedy = enter(task, entry_for("greedy"));
    u64 things = 1;
    while (roster->assign(object + things, greedy)) {
        ++things;
    }
    EXPECT_EQ(things, Roster::max_things);
    EXPECT_EQ(roster->owner_of(object + things), outside);
    EXPECT_EQ(roster->enter(task + 1, entry_for("greedy", false)), UW_STATUS_TOO_LONG);
    enter(task + 1, entry_for("other"));
}

TEST_F(RosterTest, TheNumberOfOneThatHasEndedIsUsedAgain) {
    for (u64 each = 0; each < Roster::capacity; ++each) {
        enter(task + each, entry_for(std::to_string(each)));
    }
    EXPECT_EQ(roster->enter(object, entry_for("late")), UW_STATUS_TOO_LONG);
    ASSERT_TRUE(roster->assign(task + 5, outside));
    enter(object, entry_for("late"));
    EXPECT_EQ(compartment_of(object), "late");
}

TEST_F(RosterTest, ARollbackBringsOwnersAndNamesBack) {
    model::Machine machine;
    const size_t used = machine.pool.used();
    Roster::Moment moment;
    enter(task, entry_for("before"));
    ASSERT_TRUE(roster->remember(machine.pool, moment));
    ASSERT_TRUE(roster->assign(task, outside));
    enter(object, entry_for("since"));
    roster->recall(moment);
    EXPECT_EQ(compartment_of(task), "before");
    EXPECT_EQ(compartment_of(object), "");
    moment.clear(machine.pool);
    EXPECT_EQ(machine.pool.used(), used);
}

} // namespace
} // namespace uw::compartments
