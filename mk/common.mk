# System packages, pinned sources, and helpers for the other files here.

# PACKAGE:PROOF, as scripts/install-packages takes them.
BUILD_PACKAGES := gcc:gcc g++:g++ binutils:objcopy python3:python3 nasm:nasm acpica-tools:iasl \
    uuid-dev:/usr/include/uuid/uuid.h xz-utils:xz bzip2:bzip2
RUN_PACKAGES := python3-venv:python3 patch:patch e2fsprogs:mke2fs mtools:mcopy
TEST_PACKAGES := clang-format-16:clang-format-16 clang-tidy-22:clang-tidy-22 git:git \
    libgtest-dev:/usr/include/gtest/gtest.h gdb:gdb fuse3:fusermount3 chromium:chromium \
    fonts-dejavu-core:/usr/share/fonts/truetype/dejavu systemd:systemd-analyze openssl:openssl
FULL_PACKAGES :=

# In a chain, since apt takes one caller at a time.
.PHONY: build-packages run-packages test-packages full-packages
build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)
run-packages: build-packages
	@scripts/install-packages $(RUN_PACKAGES)
test-packages: run-packages
	@scripts/install-packages $(TEST_PACKAGES)
full-packages: test-packages
	@scripts/install-packages $(FULL_PACKAGES)

# Starts a recipe: names the step and makes the target's folder.
step = @printf '  %-8s %s\n' $(1) $@; mkdir -p $(@D)

# $(call unpack,NAME,FOLDER[,MEMBERS])
unpack = PYTHONPATH=tools $(PYTHON) -m underwatch.sources $(1) $(2) $(3)

WARNINGS := -Wall -Wextra -Wshadow -Werror

# $(eval $(call tidy,FILES,FLAGS)) has `make lint` run clang-tidy on FILES, compiled with FLAGS.
define tidy
TIDY_STAMPS += $(1:%=$(BUILD)/tidy/%.ok)
$(1:%=$(BUILD)/tidy/%.ok): TIDY_FLAGS := $(2)
endef

# Parsing these is most of the work of compiling a small file. Each source still names those that it
# needs, as clang-tidy sees it without them.
STANDARD_HEADERS := algorithm array atomic bit cstring optional span string_view utility variant

# $(eval $(call precompile,FOLDER,COMPILER AND FLAGS,HEADERS)) makes FOLDER/common.hpp.gch.
define precompile
$(1)/common.hpp.gch: mk/common.mk
	$$(call step,CXX)
	@printf '#include <%s>\n' $(3) >$(1)/common.hpp
	@$(2) -x c++-header $(1)/common.hpp -o $$@
endef

# A new file, since a running recorder may have the old one mapped.
$(DATA)/%: $(BUILD)/%
	@mkdir -p $(@D)
	@cp --remove-destination $< $@

# EDK II, for the loader and the other EFI programs.
EDK2 := $(BUILD)/edk2
EDK2_INCLUDES := -isystem $(EDK2)/MdePkg/Include -isystem $(EDK2)/MdePkg/Include/X64 -fshort-wchar
EDK2_TIDY_FLAGS := $(EDK2_INCLUDES) -ffreestanding \
    '-DEFIAPI=__attribute__((ms_abi))' -include Uefi.h
GENERATED += $(EDK2)/ready

# Of the native tools only GenFw is needed, and Debian's archive lacks the sources of some others.
$(EDK2)/ready: | build-packages
	$(call step,PREPARE)
	@$(call unpack,edk2,$(EDK2),BaseTools MdePkg)
	@scripts/quietly env MAKEFLAGS= make -C $(EDK2)/BaseTools/Source/C Common GenFw APPLICATIONS=GenFw
	@touch $@

# $(call edk2_build,PACKAGE.dsc,MODULE) builds the application MODULE into the target.
edk2_build = @PYTHON=$(PYTHON) scripts/quietly scripts/edk2-build $(EDK2) $(1) $(2) $@
