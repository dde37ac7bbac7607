# The tests of the DWARF reader compile this themselves, in several ways.

$(eval $(call tidy,tests/python/linux/samples/scopes.c,-std=gnu11))
