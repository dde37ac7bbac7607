# Formatters, linters and the type checker. Each part names its C and C++ files through `tidy`.

C_FOLDERS := $(wildcard bochs-configs cow eventlog hv image introspect tests tools uefi-loader)
C_SOURCES := $(shell find $(C_FOLDERS) -name '*.c' -o -name '*.cpp')
C_HEADERS := $(shell find $(C_FOLDERS) -name '*.h' -o -name '*.hpp')
UNTIDIED := $(filter-out $(TIDY_STAMPS:$(BUILD)/tidy/%.ok=%),$(C_SOURCES))

.PHONY: lint lint-format lint-tidy lint-python format
lint: lint-format lint-tidy lint-python

lint-format: | test-packages
	@clang-format-16 --dry-run --Werror $(C_SOURCES) $(C_HEADERS)

lint-tidy: $(TIDY_STAMPS)
	$(if $(UNTIDIED),$(error no file in mk/ has clang-tidy check $(UNTIDIED)))

$(BUILD)/tidy/%.ok: % .clang-tidy | $(GENERATED) test-packages
	$(call step,TIDY)
	@$(CC) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	@scripts/quietly clang-tidy-22 --quiet $< -- $(TIDY_FLAGS)
	@touch $@

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy --strict

format: $(VENV)/installed | test-packages
	@clang-format-16 -i $(C_SOURCES) $(C_HEADERS)
	$(VENV)/bin/ruff format --quiet
