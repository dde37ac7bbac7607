# The default guest's process 1, which runs commands for `underwatch run`.

AGENT_SOURCES := $(wildcard tools/agent/*.c)
AGENT_FLAGS := -std=c17 -D_GNU_SOURCE $(WARNINGS)

PACKAGE_DATA += $(DATA)/underwatch-agent

$(BUILD)/underwatch-agent: $(AGENT_SOURCES) $(wildcard tools/agent/*.h) | build-packages
	$(call step,CC)
	@$(CC) $(AGENT_FLAGS) -O2 -static -s -pthread -Wl,--gc-sections $(AGENT_SOURCES) -o $@

$(eval $(call tidy,$(AGENT_SOURCES),$(AGENT_FLAGS)))
