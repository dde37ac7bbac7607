# underwatch.efi: the EDK II application, with the hypervisor image inside.

LOADER_SOURCES := $(wildcard uefi-loader/*.c)
UNIT_SOURCES_loader := $(addprefix uefi-loader/,Journal.c Settings.c SettingsText.c)

PACKAGE_DATA += $(DATA)/underwatch.efi

$(BUILD)/generated/EmbeddedImage.c: $(BUILD)/hypervisor.bin tools/underwatch/version.py
	$(call step,EMBED)
	@{ echo 'CONST CHAR8 gVersion[] = "$(VERSION)";'; \
	   echo 'CONST UINT8 gEmbeddedImage[] = {'; od -An -v -tu1 $< | sed 's/[0-9]\+/&,/g'; echo '};'; \
	   echo 'CONST UINTN gEmbeddedImageSize = sizeof gEmbeddedImage;'; } > $@

$(BUILD)/underwatch.efi: $(wildcard uefi-loader/*) hv/boot.h cow/journal.h \
    $(BUILD)/generated/EmbeddedImage.c $(EDK2)/ready
	$(call step,EDK2)
	$(call edk2_build,uefi-loader/Underwatch.dsc,Underwatch)

$(eval $(call tidy,$(LOADER_SOURCES),$(EDK2_TIDY_FLAGS)))
