# underwatch.efi: the EDK II application, with the hypervisor image inside.

LOADER_SOURCES := $(wildcard uefi-loader/*.c)
SETTINGS_PARSER := $(addprefix uefi-loader/,Settings.c SettingsKeys.c SettingsNetwork.c SettingsText.c)
UNIT_SOURCES_loader := uefi-loader/Journal.c $(SETTINGS_PARSER)

PACKAGE_DATA += $(DATA)/underwatch.efi $(DATA)/settings.so
TEST_PACKAGES += sbsigntool:sbsign dosfstools:fsck.fat fdisk:sfdisk
FULL_PACKAGES += mmdebstrap:mmdebstrap fakechroot:fakechroot fakeroot:fakeroot

$(BUILD)/generated/EmbeddedImage.c: $(BUILD)/hypervisor.bin tools/underwatch/version.py
	$(call step,EMBED)
	@{ echo 'CONST CHAR8 gVersion[] = "$(VERSION)";'; \
	   echo 'CONST UINT8 gEmbeddedImage[] = {'; od -An -v -tu1 $< | sed 's/[0-9]\+/&,/g'; echo '};'; \
	   echo 'CONST UINTN gEmbeddedImageSize = sizeof gEmbeddedImage;'; } > $@

$(BUILD)/underwatch.efi: $(wildcard uefi-loader/*) hv/boot.h cow/journal.h \
    $(BUILD)/generated/EmbeddedImage.c $(EDK2)/ready
	$(call step,EDK2)
	$(call edk2_build,uefi-loader/Underwatch.dsc,Underwatch)

# The host checks settings with the loader's own parser.
SETTINGS_SOURCES := tools/settings/reading.c $(SETTINGS_PARSER)

$(BUILD)/settings.so: $(SETTINGS_SOURCES) $(wildcard uefi-loader/Settings*.h) hv/boot.h $(EDK2)/ready
	$(call step,CC)
	@$(CC) -I. $(EDK2_INCLUDES) $(WARNINGS) -O2 -fPIC -shared -s $(SETTINGS_SOURCES) -o $@

$(eval $(call tidy,$(LOADER_SOURCES),$(EDK2_TIDY_FLAGS)))
$(eval $(call tidy,tools/settings/reading.c,-I. $(EDK2_INCLUDES)))
