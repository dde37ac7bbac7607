// What lwIP asks of its platform. A failed assertion is a fault like any other.
#pragma once

#include <stdint.h>

uint32_t random_number(void);

#define LWIP_NO_CTYPE_H 1
#define LWIP_RAND() random_number()
#define LWIP_PLATFORM_DIAG(message)
#define LWIP_PLATFORM_ASSERT(message) __builtin_trap()
#define lwip_htons(number) __builtin_bswap16(number)
#define lwip_htonl(number) __builtin_bswap32(number)
