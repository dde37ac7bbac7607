# `uw`, the guest program that talks to the hypervisor.

PACKAGE_DATA += $(DATA)/uw

UW_FLAGS := -std=gnu11 -I. $(WARNINGS)

$(BUILD)/uw: tools/uw/uw.c hv/hypercall.h | build-packages
	$(call step,CC)
	@$(CC) $(UW_FLAGS) -Os -static -s $< -o $@

$(eval $(call tidy,tools/uw/uw.c,$(UW_FLAGS)))
