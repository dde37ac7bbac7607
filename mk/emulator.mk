# The emulated machine. Bochs itself is built on first use, from the patches that ship here.

TEST_PACKAGES += qemu-system-x86:qemu-system-x86_64

BOCHS_PATCHES := $(sort $(wildcard bochs-configs/patches/*.patch))
PACKAGE_DATA += $(addprefix $(DATA)/,bochs/bochsrc bochs/msrs.def bochs/all.patch platform.efi)

$(DATA)/bochs/bochsrc $(DATA)/bochs/msrs.def: $(DATA)/bochs/%: bochs-configs/%
	@mkdir -p $(@D)
	@cp $< $@

# One file, which depends on the folder too, so that a patch that is removed does not linger.
$(DATA)/bochs/all.patch: $(BOCHS_PATCHES) bochs-configs/patches
	@mkdir -p $(@D)
	@cat $(BOCHS_PATCHES) >$@

PLATFORM := bochs-configs/platform
DSDT := $(BUILD)/platform/dsdt.hex
GENERATED += $(DSDT)

$(DSDT): $(PLATFORM)/Dsdt.asl | build-packages
	$(call step,IASL)
	@scripts/quietly iasl -we -tc -p $(basename $@) $<

$(BUILD)/platform.efi: export PLATFORM_GENERATED := $(abspath $(dir $(DSDT)))
$(BUILD)/platform.efi: $(wildcard $(PLATFORM)/*) $(DSDT) $(EDK2)/ready
	$(call step,EDK2)
	$(call edk2_build,$(PLATFORM)/Platform.dsc,Platform)

$(eval $(call tidy,$(wildcard $(PLATFORM)/*.c),$(EDK2_TIDY_FLAGS) -isystem $(dir $(DSDT))))

# What `make test-qemu` runs with each controller.
QEMU_TESTS := $(addprefix tests/boot/,test_processes.py hidden disk checkpoints debug policy)
