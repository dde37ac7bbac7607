# libFuzzer programs for what a guest or the link can feed, under ASan and UBSan.

TEST_PACKAGES += clang-16:clang++-16 \
    libclang-rt-16-dev:/usr/lib/llvm-16/lib/clang/16/lib/linux/libclang_rt.fuzzer-x86_64.a

FUZZ := $(BUILD)/fuzz
FUZZERS := $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
FUZZ_FLAGS := $(UNIT_FLAGS) $(EDK2_INCLUDES) -DIMAGES='"$(FUZZ)"'
FUZZ_SOURCES := tests/fuzz/fuzz.cpp $(UNIT_SOURCES_orders) $(MBEDTLS)/library/platform_util.c \
    hv/disk/region_table.cpp hv/emulate/decoder.cpp hv/emulate/memory_instruction.cpp \
    introspect/hidden/report.cpp $(filter uefi-loader/Settings%,$(UNIT_SOURCES_loader)) \
    $(addprefix introspect/probes/,fetch_job.cpp interpreter.cpp program.cpp values.cpp) \
    $(addprefix introspect/cache/,ext.cpp ntfs.cpp partitions.cpp survey.cpp survey_ntfs.cpp volume.cpp)
FUZZ_IMAGES := $(patsubst %,$(FUZZ)/%.img,ext3 ext4 gpt ntfs)

# `make test` keeps to these. `make fuzz FUZZ_OPTIONS=-max_total_time=600` goes further.
FUZZ_OPTIONS := -seed=1 -runs=200000
fuzz-volumes: FUZZ_OPTIONS := -seed=1 -runs=30000

$(FUZZ)/%.cpp.o: %.cpp | $(GENERATED) test-packages
	$(call step,CXX)
	@clang++-16 $(FUZZ_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(FUZZ)/%.c.o: %.c | $(GENERATED) test-packages
	$(call step,CC)
	@clang-16 -I. $(EDK2_INCLUDES) $(LIBRARY_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link \
	    -MMD -MP -c $< -o $@

# Clang 16's ASan cannot start in some of the places where Linux may put a movable program.
$(FUZZ)/%-fuzzer: $(FUZZ)/tests/fuzz/%_fuzzer.cpp.o $(FUZZ_SOURCES:%=$(FUZZ)/%.o)
	$(call step,LINK)
	@clang++-16 $(SANITIZE) -fsanitize=fuzzer -no-pie $^ -o $@

$(FUZZ_IMAGES) &: scripts/fuzz-images | test-packages
	$(call step,PREPARE)
	@scripts/quietly $< $(FUZZ)

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
fuzz: $(FUZZERS:%=fuzz-%)

fuzz-settings: FUZZ_SEEDS := -seed_inputs=tests/unit/loader/version-1.conf
$(FUZZERS:%=fuzz-%): fuzz-%: $(FUZZ)/%-fuzzer $(FUZZ_IMAGES)
	scripts/quietly $< -timeout=20 -artifact_prefix=$<- $(FUZZ_SEEDS) $(FUZZ_OPTIONS)

$(eval $(call tidy,$(wildcard tests/fuzz/*.cpp),$(FUZZ_FLAGS)))
