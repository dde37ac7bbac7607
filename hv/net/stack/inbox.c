#include "hv/net/stack/common.h"

#include <string.h>

void inbox_put(struct Inbox* inbox, const void* data, uint32_t size) {
    LWIP_ASSERT("there is room", size <= INBOX_SIZE - inbox->used);
    const uint32_t at = (inbox->first + inbox->used) % INBOX_SIZE;
    const uint32_t part = LWIP_MIN(size, INBOX_SIZE - at);
    memcpy(inbox->bytes + at, data, part);
    memcpy(inbox->bytes, (const uint8_t*)data + part, size - part);
    inbox->used += size;
}

void inbox_put_chain(struct Inbox* inbox, const struct pbuf* chain) {
    for (; chain != NULL; chain = chain->next) {
        inbox_put(inbox, chain->payload, chain->len);
    }
}

void inbox_peek(const struct Inbox* inbox, uint32_t skip, void* out, uint32_t size) {
    const uint32_t at = (inbox->first + skip) % INBOX_SIZE;
    const uint32_t part = LWIP_MIN(size, INBOX_SIZE - at);
    memcpy(out, inbox->bytes + at, part);
    memcpy((uint8_t*)out + part, inbox->bytes, size - part);
}

void inbox_drop(struct Inbox* inbox, uint32_t size) {
    inbox->first = (inbox->first + size) % INBOX_SIZE;
    inbox->used -= size;
}
