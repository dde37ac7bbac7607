/* The network stack's image. It starts with a UwStackHeader, and runs at UW_STACK_BASE. */
OUTPUT_FORMAT(elf64-x86-64)
ENTRY(take_call)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    variables PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x7d0000000000;
    .text : {
        QUAD(take_call)
        QUAD(ADDR(.rodata))
        QUAD(ADDR(.data))
        QUAD(ADDR(.data) + SIZEOF(.data))
        QUAD(stack_start)
        QUAD(stack_end)
        *(.text .text.*)
    } :code
    .rodata ALIGN(4096) : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.*) } :constants
    .data ALIGN(4096) : { *(.data .data.*) } :variables
    .bss : {
        *(.bss .bss.*)
        . = ALIGN(4096) + 4096;
        stack_start = .;
        . += 32K;
        stack_end = .;
    }
    /DISCARD/ : { *(.eh_frame*) *(.note.*) *(.comment) }
}
