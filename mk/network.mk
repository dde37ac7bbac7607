# The network stack: a program of its own, which the hypervisor's image carries.

LWIP := $(BUILD)/lwip
LWIP_SOURCES := $(addprefix $(LWIP)/src/,netif/ethernet.c \
    $(addprefix core/,def.c inet_chksum.c init.c ip.c mem.c memp.c netif.c pbuf.c stats.c tcp.c \
        tcp_in.c tcp_out.c timeouts.c udp.c) \
    $(addprefix core/ipv4/,dhcp.c etharp.c icmp.c ip4.c ip4_addr.c))
TLS_SOURCES := $(addprefix $(MBEDTLS)/library/,chacha20.c chachapoly.c cipher.c cipher_wrap.c \
    constant_time.c md.c memory_buffer_alloc.c platform.c platform_util.c ssl_ciphersuites.c \
    ssl_msg.c ssl_tls.c ssl_tls12_server.c) $(HASH_SOURCES)
STACK_SOURCES := $(wildcard hv/net/stack/*.c)
GENERATED += $(LWIP)/src/core/init.c

STACK_FLAGS := -std=gnu11 -I. -Ihv/net/stack -isystem $(LWIP)/src/include -isystem $(MBEDTLS)/include \
    -DMBEDTLS_CONFIG_FILE='"tls_config.h"' -ffreestanding -fbuiltin -mrdrnd
STACK_OBJECTS := $(patsubst %,$(BUILD)/stack/%.o,$(STACK_SOURCES) $(LWIP_SOURCES) $(TLS_SOURCES))

$(LWIP_SOURCES) &: | build-packages
	$(call step,PREPARE)
	@$(call unpack,lwip,$(LWIP),src)

$(filter-out $(HASH_SOURCES),$(TLS_SOURCES)): $(HASH_SOURCES) ;

$(STACK_SOURCES:%=$(BUILD)/stack/%.o): STACK_FLAGS += $(WARNINGS)
$(STACK_OBJECTS): $(BUILD)/stack/%.o: % mk/network.mk | $(GENERATED)
	$(call step,CC)
	@$(CC) $(STACK_FLAGS) $(HV_CODE) -frandom-seed=$* -MD -MP -c $< -o $@

$(BUILD)/stack.elf: $(STACK_OBJECTS) $(BUILD)/hv/hv/host/runtime.S.o hv/net/stack/stack.ld
	$(call step,LINK)
	@$(CC) $(HV_CODE) -mrdrnd -nostdlib -static -T hv/net/stack/stack.ld \
	    -Wl,--build-id=none,--no-undefined,--no-relax $(filter %.o,$^) -o $@

$(BUILD)/stack.bin: $(BUILD)/stack.elf
	@objcopy -O binary $< $@

$(BUILD)/hv/hv/net/stack_image.S.o: $(BUILD)/stack.bin

RUN_PACKAGES += libslirp0:/usr/lib/x86_64-linux-gnu/libslirp.so.0
TEST_PACKAGES += curl:curl wget:wget

$(eval $(call tidy,$(STACK_SOURCES),$(STACK_FLAGS) $(WARNINGS)))
