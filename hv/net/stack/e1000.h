// The driver for Intel's 8254x cards and the 82574L, with legacy descriptors and no interrupts.
#pragma once

#include <lwip/netif.h>

// For `netif_add`. The card may still be at work for an earlier life of the stack.
err_t e1000_start(struct netif* card);
void e1000_set_dma_address(uint64_t address);

// Hands lwIP some of the frames that have come in, and returns how many.
uint32_t e1000_poll(struct netif* card);
