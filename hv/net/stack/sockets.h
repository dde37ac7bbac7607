// Sockets that never block, on lwIP's raw interface.
#pragma once

#include <stdint.h>

// Carries out the mailbox's call, which is one from UW_OPEN to UW_CLOSE.
int32_t sockets_take_call(void);
