// The link's end: a TLS server for one host at a time, which proves that it has the key. A caller
// takes the place of the host only once it has done so.
#pragma once

#include <stdint.h>

void channel_start(uint16_t port, const uint8_t* key, uint32_t key_size);

// Works off what has come in, and brings the mailbox's UwLinkState up to date.
void channel_poll(void);

// No more than there is room for.
void channel_send(const uint8_t* bytes, uint32_t size);
uint32_t channel_receive(uint8_t* out, uint32_t size);
