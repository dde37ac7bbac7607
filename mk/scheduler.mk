# The hypervisor's disk scheduler in front of a model of a disk, for the tests.

TEST_PROGRAMS += $(BUILD)/tests/replay

$(BUILD)/tests/replay: tests/python/disk/replay.cpp $(wildcard introspect/scheduler/anticipator.*) \
    | build-packages
	$(call step,CXX)
	@$(CXX) -std=c++20 -I. $(WARNINGS) $(filter %.cpp,$^) -o $@

$(eval $(call tidy,tests/python/disk/replay.cpp,-std=c++20 -I. $(WARNINGS)))
