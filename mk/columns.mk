# The host's shortcut from frames to columns. Where it cannot be loaded, Python does it all.

COLUMNS_SOURCES := $(wildcard tools/columns/*.c)
COLUMNS_FLAGS := -std=c17 $(WARNINGS)

PACKAGE_DATA += $(DATA)/columns.so

$(BUILD)/columns.so: $(COLUMNS_SOURCES) $(wildcard tools/columns/*.h) | build-packages
	$(call step,CC)
	@$(CC) $(COLUMNS_FLAGS) -O2 -flto -fPIC -fvisibility=hidden -shared -s $(COLUMNS_SOURCES) -o $@

$(eval $(call tidy,$(COLUMNS_SOURCES),$(COLUMNS_FLAGS)))
