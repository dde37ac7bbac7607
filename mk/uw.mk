# `uw`, the guest program that talks to the hypervisor, and the tests' variants of its reporter.

PACKAGE_DATA += $(DATA)/uw $(DATA)/uw-report.service

UW_FLAGS := -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS)
UW_SOURCES := $(wildcard tools/uw/*.c)
BOX_SOURCES := $(wildcard tools/uw/box/*.c)
REPORTER_SOURCES := $(filter-out %/uw.c %/mark.c %/hypervisor.c,$(UW_SOURCES))
TEST_REPORTERS := $(BUILD)/programs/filtered-report $(BUILD)/programs/scripted-report

TEST_PROGRAMS += $(TEST_REPORTERS)

$(BUILD)/uw: $(UW_SOURCES) $(BOX_SOURCES) $(wildcard tools/uw/box/*.h) introspect/compartments/entry.h
$(TEST_REPORTERS): $(BUILD)/programs/%-report: tests/programs/reporter/%.c $(REPORTER_SOURCES)
$(BUILD)/programs/filtered-report: tools/uw/hypervisor.c
$(BUILD)/programs/filtered-report: UW_WRAP := -Wl,--wrap=list_processes

$(BUILD)/uw $(TEST_REPORTERS): $(wildcard tools/uw/*.h) hv/hypercall.h | build-packages
	$(call step,CC)
	@$(CC) $(UW_FLAGS) -O2 -static -s $(UW_WRAP) $(filter %.c,$^) -o $@

$(DATA)/uw-report.service: tools/uw/uw-report.service
	@mkdir -p $(@D)
	@cp $< $@

$(eval $(call tidy,$(UW_SOURCES) $(BOX_SOURCES) $(wildcard tests/programs/reporter/*.c),$(UW_FLAGS)))

# `make uw.exe` builds it for Windows. Each file of tools/uw/windows/ replaces its namesake.

MINGW := x86_64-w64-mingw32
MINGW_PACKAGE := gcc-mingw-w64-x86-64-win32:$(MINGW)-gcc
MINGW_HEADERS := /usr/share/mingw-w64/include
TEST_PACKAGES += mingw-w64-common:$(MINGW_HEADERS)/windows.h
FULL_PACKAGES += $(MINGW_PACKAGE) wine:wine wine64:wine

WINDOWS_FLAGS := -std=gnu11 -D__USE_MINGW_ANSI_STDIO -I. $(WARNINGS)
WINDOWS_SOURCES := $(wildcard tools/uw/windows/*.c)
UW_EXE_PARTS := $(addprefix tools/uw/,uw.c mark.c options.c report.c) $(WINDOWS_SOURCES) \
    $(BUILD)/windows/manifest.o
WINDOWS_PROGRAMS := $(BUILD)/uw.exe $(BUILD)/windows/stand-in.exe $(BUILD)/windows/busy.exe
FULL_PROGRAMS += $(WINDOWS_PROGRAMS)

.PHONY: uw.exe mingw-package
uw.exe: $(BUILD)/uw.exe

mingw-package: build-packages
	@scripts/install-packages $(MINGW_PACKAGE)

$(BUILD)/uw.exe: $(UW_EXE_PARTS) tools/uw/hypervisor.c
$(BUILD)/windows/stand-in.exe: $(UW_EXE_PARTS) tests/programs/windows/stand_in.c
$(BUILD)/windows/busy.exe: tests/programs/windows/busy.c

$(WINDOWS_PROGRAMS): $(wildcard tools/uw/*.h) hv/hypercall.h | mingw-package
	$(call step,MINGW)
	@$(MINGW)-gcc $(WINDOWS_FLAGS) -O2 -static -s $(filter %.c %.o,$^) -lntdll -lbcrypt -o $@

$(BUILD)/windows/manifest.o: tools/uw/windows/uw.rc tools/uw/windows/uw.manifest | mingw-package
	$(call step,WINDRES)
	@$(MINGW)-windres $< $@

# Clang reads them with MinGW's headers alone, so `make lint` needs no cross compiler.
WINDOWS_TIDIED := $(WINDOWS_SOURCES) $(wildcard tests/programs/windows/*.c)
$(WINDOWS_TIDIED:%=$(BUILD)/tidy/%.ok): private CC := clang-16
$(eval $(call tidy,$(WINDOWS_TIDIED),--target=$(MINGW) -idirafter $(MINGW_HEADERS) $(WINDOWS_FLAGS)))
