# The host tests of the AHCI and NVMe mediators.

UNIT_SOURCES_controllers = $(UNIT_SOURCES_hv) tests/unit/hv/machine.cpp hv/disk/ata.cpp \
    hv/disk/disks.cpp $(wildcard $(addsuffix /*.cpp,hv/disk/ahci hv/disk/nvme hv/disk/queued))
