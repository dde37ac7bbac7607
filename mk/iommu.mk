# The host tests of the IOMMU's tables, of ACPI's, and of the rules for PCI bridges.

UNIT_SOURCES_iommu := $(addprefix hv/iommu/,amd_vi.cpp description.cpp domain.cpp vtd.cpp) \
    hv/devices/acpi.cpp hv/devices/pci_bridges.cpp hv/memory/page_pool.cpp
