// A compartment's network: a cable of its own to the system outside, and nothing else.
#pragma once

#include <stdint.h>

// That of the system outside, on every cable: 10.77.0.1.
#define HOST_ADDRESS UINT32_C(0x0a4d0001)

// A socket for changing the network that the caller is in now.
int open_routing(void);

// In a new network namespace. `outside` is a socket from before.
void connect_network(int outside, uint32_t address);
