// What the parts of the stack share.
#pragma once

#include "hv/net/mailbox.h"

#include <lwip/ip_addr.h>
#include <lwip/pbuf.h>
#include <stdbool.h>

static struct UwMailbox* const mailbox = (struct UwMailbox*)UW_STACK_MAILBOX;

// Carries out the mailbox's call, and then what the card and the timers have brought.
void answer_call(void);

static inline uint32_t number_of(const ip_addr_t* address) {
    return lwip_ntohl(ip4_addr_get_u32(address));
}

static inline ip_addr_t address_from(uint32_t number) {
    return (ip_addr_t)IPADDR4_INIT(lwip_htonl(number));
}

// What has come in and is yet to be read. It holds a whole TCP window.
enum { INBOX_SIZE = 32768 };

struct Inbox {
    uint32_t first;
    uint32_t used;
    uint8_t bytes[INBOX_SIZE];
};

// The caller sees to it that there is as much, or room for as much.
void inbox_put(struct Inbox* inbox, const void* data, uint32_t size);
void inbox_put_chain(struct Inbox* inbox, const struct pbuf* chain);
void inbox_peek(const struct Inbox* inbox, uint32_t skip, void* out, uint32_t size);
void inbox_drop(struct Inbox* inbox, uint32_t size);
