# Tests of the hypervisor's logic, built for the host under ASan and UBSan. Each folder of
# tests/unit/ is one program, linked with the sources that UNIT_SOURCES_<folder> names.

# Headers in tests/unit/hv/model/ take the place of those with privileged instructions.
UNIT_FLAGS := -std=c++20 -Itests/unit/hv/model -I. -I$(BUILD)/generated $(LIBRARY_FLAGS) $(WARNINGS)
SANITIZE := -g1 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all

UNIT_SOURCES_hv := $(wildcard hv/memory/*.cpp) hv/cpu/doorbells.cpp hv/cpu/vcpu.cpp \
    hv/devices/pci_bars.cpp hv/svm/code_view.cpp \
    hv/emulate/cpuid_policy.cpp hv/report/reporter.cpp $(EVENTLOG_SOURCES) \
    $(addprefix hv/vmx/,control_registers.cpp events.cpp exits.cpp guards.cpp registers.cpp \
        state.cpp vmx_vcpu.cpp)
UNIT_SOURCES_orders := $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp $(LIBRARY_SOURCES) \
    $(wildcard hv/orders/*_job.cpp) hv/orders/dispatcher.cpp hv/orders/memory_orders.cpp
UNIT_SOURCES_introspect := $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp hv/orders/range_job.cpp \
    $(ZYDIS_SOURCES) hv/emulate/decoder.cpp introspect/compartments/roster.cpp \
    $(addprefix introspect/hidden/,inflater.cpp report.cpp spin_site.cpp) \
    $(addprefix introspect/processes/,tracker.cpp tracker_moments.cpp user_mappings.cpp) \
    $(addprefix introspect/probes/,fetch_job.cpp interpreter.cpp program.cpp table.cpp traps.cpp \
        values.cpp)
UNIT_SOURCES_devices := $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp $(ZYDIS_SOURCES) \
    hv/devices/mmio.cpp hv/emulate/decoder.cpp hv/emulate/memory_instruction.cpp
UNIT_SOURCES_disk := $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp \
    $(filter-out %/ide.cpp %/controllers.cpp,$(wildcard hv/disk/*.cpp)) \
    $(filter-out %/service.cpp,$(wildcard introspect/cache/*.cpp))
UNIT_SOURCES_cow := $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp hv/disk/disks.cpp \
    uefi-loader/Journal.c \
    $(addprefix cow/,committer.cpp layout.cpp memory_store.cpp overlay.cpp redirector.cpp transfers.cpp)

UNIT_SUITES := $(notdir $(patsubst %/,%,$(sort $(dir $(wildcard tests/unit/*/*.cpp)))))

MODEL_HEADERS := $(STANDARD_HEADERS) deque functional map memory random set vector
$(eval $(call precompile,$(BUILD)/unit,$(CXX) $(UNIT_FLAGS) $(SANITIZE),$(MODEL_HEADERS) gtest/gtest.h))
$(BUILD)/unit/common.hpp.gch: mk/unit.mk | test-packages

$(BUILD)/unit/%.cpp.o: %.cpp $(BUILD)/unit/common.hpp.gch | $(GENERATED)
	$(call step,CXX)
	@$(CXX) $(UNIT_FLAGS) $(SANITIZE) -include $(BUILD)/unit/common.hpp -MMD -MP -c $< -o $@

$(BUILD)/unit/%.c.o: %.c | $(GENERATED) test-packages
	$(call step,CC)
	@$(CC) -I. $(EDK2_INCLUDES) $(LIBRARY_FLAGS) $(WARNINGS) $(SANITIZE) -MMD -MP -c $< -o $@

$(BUILD)/unit/tests/unit/loader/%.o: private UNIT_FLAGS += $(EDK2_INCLUDES)
$(BUILD)/unit/tests/unit/cow/%.o: private UNIT_FLAGS += $(EDK2_INCLUDES)

define unit_suite
$(BUILD)/unit/$(1)-test: \
    $(patsubst %,$(BUILD)/unit/%.o,$(wildcard tests/unit/$(1)/*.cpp) $(UNIT_SOURCES_$(1)))
	$$(call step,LINK)
	@$(CXX) $(SANITIZE) $$^ -lgtest -lgtest_main -pthread -o $$@

.PHONY: unit-test-$(1)
unit-test: unit-test-$(1)
unit-test-$(1): $(BUILD)/unit/$(1)-test
	$$< --gtest_brief=1
endef

.PHONY: unit-test
$(foreach suite,$(UNIT_SUITES),$(eval $(call unit_suite,$(suite))))

$(eval $(call tidy,$(wildcard tests/unit/*/*.cpp),$(UNIT_FLAGS) $(EDK2_INCLUDES)))
