// Intel's PCI/PCI-X Family of Gigabit Ethernet Controllers manual, sections 3, 13 and 14.
#include "hv/net/stack/e1000.h"

#include "hv/net/stack/common.h"

#include <lwip/etharp.h>
#include <string.h>

enum Register {
    CONTROL = 0x0,
    EEPROM_READ = 0x14,
    INTERRUPT_MASK_CLEAR = 0xd8,
    RECEIVE_CONTROL = 0x100,
    TRANSMIT_CONTROL = 0x400,
    TRANSMIT_GAP = 0x410,
    RECEIVE_RING = 0x2800,
    TRANSMIT_RING = 0x3800,
    MULTICAST_TABLE = 0x5200,
    OWN_ADDRESS = 0x5400,
};

// The registers of a ring, from its first.
enum { RING_HIGH = 4, RING_SIZE = 8, RING_HEAD = 0x10, RING_TAIL = 0x18 };

enum {
    LINK_UP = 1 << 6,
    ENABLED = 1 << 1,
    TAKE_BROADCASTS = 1 << 15,
    STRIP_CHECKSUM = 1 << 26,
    PAD_SHORT_FRAMES = 1 << 3,
    FULL_DUPLEX_COLLISIONS = 0x0f << 4 | 0x40 << 12,
    COPPER_GAP = 10 | 8 << 10 | 6 << 20,
    EEPROM_START = 1 << 0,
    EEPROM_DONE = 1 << 4,
    EEPROM_ADDRESS_SHIFT = 8,
    MULTICAST_WORDS = 128,
};
static const uint32_t ADDRESS_VALID = 1U << 31;

// A descriptor's status, and the command for a whole frame with its checksum.
enum { DONE = 1 << 0, LAST_PART = 1 << 1, SEND_AND_REPORT = 1 << 0 | 1 << 1 | 1 << 3 };

enum { SLOTS = 128, SLOT_SIZE = 2048, MTU = 1500, FRAMES_AT_ONCE = 32, PATIENCE = 20000 };

struct Descriptor {
    uint64_t address;
    uint16_t size;
    uint8_t unused;
    uint8_t command;
    uint8_t status;
    uint8_t errors;
    uint16_t vlan;
};

struct Ring {
    _Alignas(4096) volatile struct Descriptor descriptors[SLOTS];
    _Alignas(4096) uint8_t frames[SLOTS][SLOT_SIZE];
};
_Static_assert(2 * sizeof(struct Ring) == UW_STACK_DMA_SIZE, "the rings fill the area");

static struct Ring* const incoming = (struct Ring*)UW_STACK_DMA;
static struct Ring* const outgoing = (struct Ring*)UW_STACK_DMA + 1;
static uint64_t dma_address;
static uint32_t next_in;
static uint32_t next_out;
static bool is_stuck;

static uint32_t get(uint32_t name) {
    return *(volatile uint32_t*)(UW_STACK_REGISTERS + name);
}

static void put(uint32_t name, uint32_t value) {
    __asm__ volatile("" : : : "memory"); // It may send the card to a frame.
    *(volatile uint32_t*)(UW_STACK_REGISTERS + name) = value;
}

static uint64_t for_card(const volatile void* memory) {
    return dma_address + ((uintptr_t)memory - UW_STACK_DMA);
}

void e1000_set_dma_address(uint64_t address) {
    dma_address = address;
}

static uint32_t read_eeprom(uint32_t word) {
    put(EEPROM_READ, word << EEPROM_ADDRESS_SHIFT | EEPROM_START);
    for (int polls = 0; polls < PATIENCE && (get(EEPROM_READ) & EEPROM_DONE) == 0; ++polls) {
    }
    return get(EEPROM_READ) >> 16;
}

// A card loads its own address as it is reset, but not every emulated one does.
static void find_address(struct netif* card) {
    uint32_t words[] = {get(OWN_ADDRESS), get(OWN_ADDRESS + sizeof *words)};
    if ((words[1] & ADDRESS_VALID) == 0) {
        words[0] = read_eeprom(0) | read_eeprom(1) << 16;
        words[1] = read_eeprom(2) | ADDRESS_VALID;
        put(OWN_ADDRESS, words[0]);
        put(OWN_ADDRESS + sizeof *words, words[1]);
    }
    card->hwaddr_len = ETH_HWADDR_LEN;
    memcpy(card->hwaddr, words, ETH_HWADDR_LEN);
}

static void set_up_ring(struct Ring* ring, uint32_t registers, uint8_t status, uint32_t tail) {
    for (size_t slot = 0; slot < SLOTS; ++slot) {
        ring->descriptors[slot] =
            (struct Descriptor){.address = for_card(ring->frames[slot]), .status = status};
    }
    put(registers, (uint32_t)for_card(ring));
    put(registers + RING_HIGH, for_card(ring) >> 32);
    put(registers + RING_SIZE, sizeof ring->descriptors);
    put(registers + RING_HEAD, 0);
    put(registers + RING_TAIL, tail);
}

// One slot stays free, or a full ring would look empty. With no cable the card sends nothing.
static err_t send(struct netif* card, struct pbuf* frame) {
    (void)card;
    const uint32_t after = (next_out + 1) % SLOTS;
    for (int polls = is_stuck ? PATIENCE : 0;
         (is_stuck = (outgoing->descriptors[after].status & DONE) == 0); ++polls) {
        if (polls == PATIENCE) {
            return ERR_OK; // It is lost, as it might be on the wire.
        }
    }
    volatile struct Descriptor* descriptor = &outgoing->descriptors[next_out];
    descriptor->size = pbuf_copy_partial(frame, outgoing->frames[next_out], SLOT_SIZE, 0);
    descriptor->command = SEND_AND_REPORT;
    descriptor->status = 0;
    put(TRANSMIT_RING + RING_TAIL, next_out = after);
    return ERR_OK;
}

err_t e1000_start(struct netif* card) {
    put(INTERRUPT_MASK_CLEAR, UINT32_MAX);
    put(RECEIVE_CONTROL, 0);
    put(TRANSMIT_CONTROL, 0);
    put(CONTROL, get(CONTROL) | LINK_UP);
    for (uint32_t word = 0; word < MULTICAST_WORDS; ++word) {
        put(MULTICAST_TABLE + sizeof word * word, 0);
    }
    find_address(card);
    set_up_ring(incoming, RECEIVE_RING, 0, SLOTS - 1);
    set_up_ring(outgoing, TRANSMIT_RING, DONE, 0);
    put(TRANSMIT_GAP, COPPER_GAP);
    put(TRANSMIT_CONTROL, ENABLED | PAD_SHORT_FRAMES | FULL_DUPLEX_COLLISIONS);
    put(RECEIVE_CONTROL, ENABLED | TAKE_BROADCASTS | STRIP_CHECKSUM);

    card->output = etharp_output;
    card->linkoutput = send;
    card->mtu = MTU;
    card->flags = NETIF_FLAG_BROADCAST | NETIF_FLAG_ETHARP | NETIF_FLAG_LINK_UP;
    return ERR_OK;
}

uint32_t e1000_poll(struct netif* card) {
    static bool is_whole = true; // Whether the last slot ended a frame.
    uint32_t count = 0;
    for (; count < FRAMES_AT_ONCE && (incoming->descriptors[next_in].status & DONE) != 0; ++count) {
        volatile struct Descriptor* descriptor = &incoming->descriptors[next_in];
        const uint16_t size = descriptor->size;
        const bool starts = is_whole;
        is_whole = (descriptor->status & LAST_PART) != 0;
        struct pbuf* frame = starts && is_whole && descriptor->errors == 0 && size <= SLOT_SIZE
                                 ? pbuf_alloc(PBUF_RAW, size, PBUF_POOL)
                                 : NULL;
        if (frame != NULL) {
            pbuf_take(frame, incoming->frames[next_in], size);
            card->input(frame, card);
        }
        descriptor->status = 0;
        put(RECEIVE_RING + RING_TAIL, next_in);
        next_in = (next_in + 1) % SLOTS;
    }
    return count;
}
