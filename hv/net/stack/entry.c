// Where the hypervisor enters the stack, once for each call.
#include "hv/net/stack/common.h"

__attribute__((used)) _Noreturn void take_call(void) {
    answer_call();
    *(volatile uint32_t*)&mailbox->is_answered = true;
    __asm__ volatile("ud2" : : : "memory");
    __builtin_unreachable();
}
