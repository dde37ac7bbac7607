// The numbers behind the link's handshake, and lwIP's ports and sequence numbers.
#include <lwip/debug.h>

// Intel's guide to RDRAND takes ten failures in a row for a broken generator.
uint32_t random_number(void) {
    enum { TRIES = 10 };
    unsigned number = 0;
    for (int tries = 1; __builtin_ia32_rdrand32_step(&number) == 0; ++tries) {
        LWIP_ASSERT("the generator works", tries < TRIES);
    }
    return number;
}
