# The entry points. The rules for each part are in mk/.

MAKEFLAGS += --no-builtin-rules --no-print-directory -j$(shell nproc)
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all

BUILD := build
VENV := .venv
DATA := tools/underwatch/data
PYTHON ?= python3
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' tools/underwatch/version.py)

# Each part adds to these.
PACKAGE_DATA :=   # files under $(DATA), which ship in the Python package
TEST_PROGRAMS :=  # what the tests and benchmarks need built
FULL_PROGRAMS :=  # the same for `test-full` alone
GENERATED :=      # headers that must exist before anything is compiled or linted

LAST_RULES := mk/unit.mk mk/fuzz.mk mk/lint.mk
include mk/common.mk
include $(filter-out mk/common.mk $(LAST_RULES),$(sort $(wildcard mk/*.mk)))
include $(LAST_RULES)

PYTEST := $(VENV)/bin/pytest -n 2 --dist loadgroup

.PHONY: all package-data setup demo test test-full test-qemu bench clean

all: package-data $(VENV)/installed

package-data: $(PACKAGE_DATA)

setup: all | run-packages
	$(VENV)/bin/underwatch setup

demo: setup
	$(VENV)/bin/underwatch run --cpus 2 --copy scripts/demo.sh:/demo.sh -- sh /demo.sh
	$(VENV)/bin/underwatch run --enable hidden,names --copy scripts/demo-hidden.sh:/demo.sh -- sh /demo.sh
	sh scripts/demo-rollback.sh $(VENV)/bin/underwatch

# Hypothesis draws the same examples each time here, and new ones in `test-full`.
test: setup lint unit-test fuzz $(TEST_PROGRAMS)
	$(PYTEST) -m "not full" --hypothesis-seed=0

test-full: setup lint unit-test fuzz $(TEST_PROGRAMS) $(FULL_PROGRAMS) | full-packages
	$(PYTEST)
	$(MAKE) test-qemu

test-qemu: setup $(TEST_PROGRAMS) | test-packages
	$(PYTEST) --emulator qemu --controller ahci -m "not full" $(QEMU_TESTS)
	$(PYTEST) --emulator qemu --controller nvme -m "not full" $(QEMU_TESTS)
	$(PYTEST) --emulator qemu --accel icount -m "counts_ticks and not full" \
	    -k 1cpu tests/boot/test_processes.py

bench: setup $(TEST_PROGRAMS)
	$(VENV)/bin/python -m tests.bench

clean:
	rm -rf $(BUILD) $(VENV) $(DATA)

# pip runs `make package-data` itself, so that must be finished first.
$(VENV)/installed: pyproject.toml | package-data run-packages
	$(PYTHON) -m venv $(VENV)
	MAKEFLAGS= $(VENV)/bin/pip install --quiet --editable '.[dev]'
	@touch $@

-include $(shell find $(BUILD) -name '*.d' -not -path '$(BUILD)/edk2/*' 2>/dev/null)
