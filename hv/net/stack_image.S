// The network stack's own image, which is linked apart from the hypervisor's.
#include "hv/x86/assembly.inc"

    .section .rodata.stack_image, "a"
    .balign 4096
    .globl stack_image
    .hidden stack_image
stack_image:
    .incbin "build/stack.bin"
    .balign 4096
