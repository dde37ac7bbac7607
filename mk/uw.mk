# `uw`, the guest program that talks to the hypervisor, and the tests' variants of its reporter.

PACKAGE_DATA += $(DATA)/uw $(DATA)/uw-report.service

UW_FLAGS := -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS)
UW_SOURCES := $(wildcard tools/uw/*.c)
REPORTER_SOURCES := $(filter-out %/uw.c %/mark.c %/hypervisor.c,$(UW_SOURCES))
TEST_REPORTERS := $(BUILD)/programs/filtered-report $(BUILD)/programs/scripted-report

TEST_PROGRAMS += $(TEST_REPORTERS)

$(BUILD)/uw: $(UW_SOURCES)
$(TEST_REPORTERS): $(BUILD)/programs/%-report: tests/programs/reporter/%.c $(REPORTER_SOURCES)
$(BUILD)/programs/filtered-report: tools/uw/hypervisor.c
$(BUILD)/programs/filtered-report: UW_WRAP := -Wl,--wrap=list_processes

$(BUILD)/uw $(TEST_REPORTERS): $(wildcard tools/uw/*.h) hv/hypercall.h | build-packages
	$(call step,CC)
	@$(CC) $(UW_FLAGS) -O2 -static -s $(UW_WRAP) $(filter %.c,$^) -o $@

$(DATA)/uw-report.service: tools/uw/uw-report.service
	@mkdir -p $(@D)
	@cp $< $@

$(eval $(call tidy,$(UW_SOURCES) $(wildcard tests/programs/reporter/*.c),$(UW_FLAGS)))
