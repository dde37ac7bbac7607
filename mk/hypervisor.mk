# The hypervisor image.

HV_CXX_SOURCES := $(sort $(shell find hv introspect cow image -name '*.cpp'))
HV_SOURCES := $(HV_CXX_SOURCES) $(sort $(shell find hv -name '*.S')) $(EVENTLOG_SOURCES)

MBEDTLS := $(BUILD)/mbedtls
LZ4 := $(BUILD)/lz4
ZYDIS := $(BUILD)/zydis
ZYDIS_SOURCES := $(addprefix $(ZYDIS)/src/,Decoder.c DecoderData.c SharedData.c)
HASH_SOURCES := $(addprefix $(MBEDTLS)/library/,poly1305.c sha256.c)
LIBRARY_SOURCES := $(HASH_SOURCES) $(LZ4)/lib/lz4.c $(ZYDIS_SOURCES)
LIBRARY_FLAGS := -isystem $(MBEDTLS)/include -DMBEDTLS_CONFIG_FILE='"hv/mbedtls_config.h"' \
    -isystem $(LZ4)/lib -DLZ4_FREESTANDING=1 -DLZ4LIB_VISIBILITY= \
    $(foreach name,memcpy memmove memset,-DLZ4_$(name)=__builtin_$(name)) \
    -isystem $(ZYDIS)/include -isystem $(ZYDIS)/src -DZYAN_NO_LIBC -DZYCORE_STATIC_BUILD \
    -DZYDIS_STATIC_BUILD -DZYDIS_MINIMAL_MODE -DZYDIS_DISABLE_ENCODER -DZYDIS_DISABLE_KNC
GENERATED += $(LIBRARY_SOURCES)

HV_LANGUAGE := -std=c++20 -I. -I$(BUILD)/generated -ffreestanding -fbuiltin -fno-exceptions \
    -fno-rtti -fno-threadsafe-statics \
    -DUW_VERSION='"$(VERSION)"' $(LIBRARY_FLAGS) $(WARNINGS)

# The vector registers stay the guest's, an NMI lands on the current stack, backtraces follow frame
# pointers, address 0 is ordinary RAM, and a large frame must not step over the stack's guard page.
HV_CODE := -O2 -g -flto -flto-partition=one -fpie -fvisibility=hidden -mgeneral-regs-only \
    -mno-red-zone -fno-omit-frame-pointer -fno-delete-null-pointer-checks -fno-strict-aliasing \
    -fno-stack-protector -fstack-clash-protection -mpopcnt -fcf-protection=none -U_FORTIFY_SOURCE \
    -fno-asynchronous-unwind-tables -ffile-prefix-map=$(CURDIR)=.

PACKAGE_DATA += $(DATA)/hypervisor.elf

$(eval $(call precompile,$(BUILD)/hv,$(CXX) $(HV_LANGUAGE) $(HV_CODE),$(STANDARD_HEADERS)))
$(BUILD)/hv/common.hpp.gch: mk/hypervisor.mk tools/underwatch/version.py | build-packages

$(BUILD)/hv/%.cpp.o: %.cpp $(BUILD)/hv/common.hpp.gch | $(GENERATED)
	$(call step,CXX)
	@$(CXX) $(HV_LANGUAGE) $(HV_CODE) -include $(BUILD)/hv/common.hpp -frandom-seed=$< -MMD -MP -c $< -o $@

$(BUILD)/hv/%.S.o: %.S mk/hypervisor.mk | $(GENERATED) build-packages
	$(call step,AS)
	@$(CXX) $(HV_LANGUAGE) $(HV_CODE) -MMD -MP -c $< -o $@

$(HASH_SOURCES) &: | build-packages
	$(call step,PREPARE)
	@$(call unpack,mbedtls,$(MBEDTLS),include library)

$(LZ4)/lib/lz4.c: | build-packages
	$(call step,PREPARE)
	@$(call unpack,lz4,$(LZ4),lib)

$(ZYDIS_SOURCES) &: | build-packages
	$(call step,PREPARE)
	@$(call unpack,zycore,$(ZYDIS),include)
	@$(call unpack,zydis,$(ZYDIS),include src)

$(LIBRARY_SOURCES:%=$(BUILD)/hv/%.o): $(BUILD)/hv/%.o: % hv/mbedtls_config.h mk/hypervisor.mk
	$(call step,CC)
	@$(CC) -std=c11 -I. -ffreestanding -fbuiltin $(LIBRARY_FLAGS) $(HV_CODE) -frandom-seed=$* -c $< -o $@

$(BUILD)/hypervisor.elf: $(patsubst %,$(BUILD)/hv/%.o,$(HV_SOURCES) $(LIBRARY_SOURCES)) hv/image.ld
	$(call step,LINK)
	@$(CXX) $(HV_CODE) $(WARNINGS) -nostdlib -static-pie -T hv/image.ld \
	    -Wl,--build-id=sha1,--no-undefined,-z,text,-z,norelro $(filter %.o,$^) -o $@

$(BUILD)/hypervisor.bin: $(BUILD)/hypervisor.elf
	@objcopy -O binary $< $@

$(eval $(call tidy,$(HV_CXX_SOURCES),$(HV_LANGUAGE)))
