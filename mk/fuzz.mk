# libFuzzer programs for what a guest or the link can feed, under ASan and UBSan.

CLANG_RUNTIME := /usr/lib/llvm-16/lib/clang/16
TEST_PACKAGES += clang-16:clang++-16 llvm-16:llvm-symbolizer-16 \
    libclang-rt-16-dev:$(CLANG_RUNTIME)/lib/linux/libclang_rt.fuzzer-x86_64.a

FUZZ := $(BUILD)/fuzz
FUZZERS := $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
LWIP_ON_MALLOC := -DMEM_LIBC_MALLOC -DMEMP_MEM_MALLOC -DLWIP_NO_UNISTD_H=0 -DSSIZE_MAX=LONG_MAX
FUZZ_FLAGS := $(UNIT_FLAGS) $(EDK2_INCLUDES) -DIMAGES='"$(FUZZ)"' $(LWIP_ON_MALLOC) \
    -isystem $(LWIP)/src/include -isystem hv/net/stack
FUZZ_SOURCES := tests/fuzz/playground.cpp $(UNIT_SOURCES_orders) $(UNIT_SOURCES_controllers) \
    $(MBEDTLS)/library/platform_util.c hv/disk/region_table.cpp \
    $(addprefix hv/emulate/,decoder.cpp memory_instruction.cpp word_store.cpp) \
    introspect/hidden/report.cpp $(SETTINGS_PARSER) \
    $(addprefix introspect/probes/,fetch_job.cpp interpreter.cpp program.cpp values.cpp) \
    $(addprefix introspect/cache/,ext.cpp ntfs.cpp partitions.cpp survey.cpp survey_ntfs.cpp volume.cpp)
FUZZ_IMAGES := $(patsubst %,$(FUZZ)/%.img,ext3 ext4 gpt ntfs)

# `make test` keeps to these. `make fuzz FUZZ_OPTIONS=-max_total_time=600` goes further.
FUZZ_OPTIONS := -seed=1 -runs=200000
fuzz-volumes fuzz-stack: FUZZ_OPTIONS := -seed=1 -runs=30000
fuzz-sockets: FUZZ_OPTIONS := -seed=1 -runs=20000 -len_control=0 -max_len=300
fuzz-ahci fuzz-nvme: FUZZ_OPTIONS := -seed=1 -runs=1000 -len_control=0 -max_len=1000

FUZZ_CXX := clang++-16 $(FUZZ_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link
$(eval $(call precompile,$(FUZZ),$(FUZZ_CXX),$(MODEL_HEADERS)))
$(FUZZ)/common.hpp.gch: mk/fuzz.mk | test-packages

$(FUZZ)/%.cpp.o: %.cpp $(FUZZ)/common.hpp.gch | $(GENERATED)
	$(call step,CXX)
	@$(FUZZ_CXX) -include $(FUZZ)/common.hpp -MMD -MP -c $< -o $@

$(FUZZ)/%.c.o: %.c | $(GENERATED) test-packages
	$(call step,CC)
	@clang-16 -I. $(EDK2_INCLUDES) $(LIBRARY_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link \
	    -MMD -MP -c $< -o $@

# With `malloc` in place of lwIP's pools, ASan sees each of its objects.
$(FUZZ)/stack/%.o: % | $(GENERATED) test-packages
	$(call step,CC)
	@clang-16 $(STACK_FLAGS) $(LWIP_ON_MALLOC) $(SANITIZE) \
	    -fsanitize=fuzzer-no-link -MD -MP -c $< -o $@

$(FUZZ)/stack-fuzzer: $(patsubst $(BUILD)/%,$(FUZZ)/%,$(filter-out %/entry.c.o %/random.c.o,$(STACK_OBJECTS)))
$(filter-out %/stack-fuzzer,$(FUZZERS:%=$(FUZZ)/%-fuzzer)): $(FUZZ_SOURCES:%=$(FUZZ)/%.o)

$(FUZZ)/sockets-fuzzer: $(patsubst %,$(FUZZ)/introspect/trust/%.cpp.o,buffers kernel_call manifest \
    socket_calls socket_connections socket_transfers sockets)

# Clang 16's ASan cannot start in some of the places where Linux may put a movable program.
$(FUZZ)/%-fuzzer: $(FUZZ)/tests/fuzz/%_fuzzer.cpp.o $(FUZZ)/tests/fuzz/fuzz.cpp.o
	$(call step,LINK)
	@clang++-16 $(SANITIZE) -fsanitize=fuzzer -no-pie $^ -lgtest -o $@

$(FUZZ_IMAGES) &: scripts/fuzz-images | test-packages
	$(call step,PREPARE)
	@scripts/quietly $< $(FUZZ)

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
fuzz: $(FUZZERS:%=fuzz-%)

fuzz-settings: FUZZ_SEEDS := -seed_inputs=tests/unit/loader/version-1.conf
$(FUZZERS:%=fuzz-%): fuzz-%: $(FUZZ)/%-fuzzer $(FUZZ_IMAGES)
	scripts/quietly $< -timeout=20 -artifact_prefix=$<- $(FUZZ_SEEDS) $(FUZZ_OPTIONS)

$(eval $(call tidy,$(wildcard tests/fuzz/*.cpp),$(FUZZ_FLAGS) -idirafter $(CLANG_RUNTIME)/include))
