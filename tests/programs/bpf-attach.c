// Has the kernel compile a BPF program and patch a call of it into the function with this BTF id.
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char** words) {
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                    {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load; // The kernel wants zeros in all that is unused.
    static union bpf_attr attach;
    load.prog_type = BPF_PROG_TYPE_TRACING;
    load.expected_attach_type = BPF_TRACE_FEXIT;
    load.attach_btf_id = count == 2 ? strtoul(words[1], NULL, 10) : 0;
    load.insns = (uintptr_t)code;
    load.insn_cnt = sizeof code / sizeof *code;
    load.license = (uintptr_t) "GPL";

    const long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    attach.raw_tracepoint.prog_fd = program;
    if (program < 0 || syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach) < 0) {
        perror("bpf");
        return 1;
    }
    char byte = 0;
    return read(STDIN_FILENO, &byte, 0) < 0;
}
