"""What the test guest must see, by Intel's manual. tests/efi/topics has the code for each name.

A trap's text also says that it pointed at the right instruction. In its brackets is the error
code, or for #DB the causes in DR6.
"""

GP, UD, STEP = "#GP(0)", "#UD", "#DB(4000)"


def each(prefix, value, names):
    return {prefix + name: value for name in names.split()}


FIRMWARE = {
    **each("firmware.", 0, "set-virtual-address-map get-time"),
    **each("firmware.", "yes", "runtime-has-moved megabytes-are-overwritten"),
    "firmware.fault-in-an-exit": GP,
}

STARTUP = {
    **each("startup.from-", "100 of 100", "a-loop a-halt idle exits"),
    **each("init.", "yes", "edx-is-the-model cs-is-the-vector"),
    **each("init.", 0, "other-registers ds cr2 cr3 cr4 dr0 efer apic-task-priority"),
    "init.flags": 0x2,
    "init.cr0": 0x10,
    "init.dr6": 0xFFFF0FF0,
    "init.dr7": 0x400,
    "init.apic-spurious-vector": 0xFF,
    "init.apic-timer-vector": 0x10000,
}

CONTROL_REGISTERS = {
    **each("cr3.loads-from-r", "yes", "ax cx dx bx sp bp si di 8 9 10 11 12 13 14 15"),
    **each("cr3.bit-63-", GP, "without-pcids without-pcids-in-a-space"),
    **each("cr3.", GP, "reserved-bit reserved-bit-with-pcids"),
    **each("cr3.", "yes", "is-kept-after-a-fault drops-only-bit-63"),
    "cr3.bit-63-with-pcids": "ok",
    **each("invpcid.type-", "ok", "0 1 2 3"),
    "invpcid.type-4": GP,
    **each("cr0.", "yes", "reads-back-without-ne reads-back-with-ne is-kept-after-a-fault"),
    **each("cr0.", GP, "reserved-bit nw-without-cd paging-off-in-64-bit-code"),
    **each("cr4.", GP, "reserved-bit pcids-off-and-on-with-a-pcid"),
    "cr4.vmxe": 0,
    "cr4.write-without-vmxe": "ok",
    "cr4.reads-back": "yes",
}

INSTRUCTIONS = {
    "cpuid.upper-halves": 0,
    "cpuid.osxsave-follows-cr4": "yes",
    **each("runs.", "ok", "rdtscp invpcid xsaves invd"),
    "rdtscp.processor": 0x1234,
    "xrstors.initial-mxcsr": 0x1F80,
    "invd.in-ring-3": GP,
    **each("xsetbv.", GP, "without-x87 avx-without-sse reserved-bit unknown-register in-ring-3"),
    "xsetbv.without-osxsave": UD,
    "xsetbv.valid": "ok",
    "xsetbv.reads-back": 3,
    **each("vmx.vm", UD, "xon xoff clear ptrld ptrst read write launch resume func call"),
    **each("vmx.", UD, "invept invvpid getsec"),
}

MSRS = {
    **each("msr.read-", GP, "unknown-low unknown-high outer-hypervisor"),
    **each("msr.write-", GP, "unknown-low unknown-high outer-hypervisor read-only"),
    **each("msr.bad-", GP, "efer pat fs-base xss apic-base"),
    **each("msr.fault-", "yes", "keeps-registers sets-rf"),
    **each("msr.", 0, "upper-halves feature-control-vmx"),
    "microcode.update": "ok",
    "microcode.offset-that-the-cpu-got": 0xF30,
    **each("mtrr.", "yes", "base-reads-back mask-reads-back fixed-reads-back default-reads-back"),
    **each("mtrr.", GP, "bad-type bad-base bad-mask bad-fixed bad-default past-the-last"),
}

DELIVERY = {
    "delivery.no-error-code": UD,
    "delivery.error-code": "#GP(1230)",
    "delivery.page-fault": "#PF(2)",
    "delivery.page-fault-keeps-cr2": "yes",
    "delivery.injected-fault": GP,
    "delivery.software-interrupt": "INT",
    "delivery.int3": "#BP",
    "delivery.int1": "#DB(0)",
    "delivery.single-step": STEP,
    **each("delivery.", "interrupt", "interrupt interrupt-before-a-store"),
    **each("delivery.", "NMI", "nmi next-nmi"),
    "delivery.nmis": 2,
    "delivery.from-ring-3": "#PF(5)",
}

NMIS = {
    **each("nmi.handled-", 1, "before-iret after-iret"),
    **each("nmi.among-", "3000 of 3000", "exits shootdowns exits-and-shootdowns"),
    **each("nmi.", "300 of 300", "in-a-loop to-a-halted-cpu ends-the-halt"),
    "nmi.from-shootdowns-alone": 0,
    "x2apic.nmis-among-shootdowns": "300 of 300",
    "x2apic.shootdowns-are-prompt": "yes",
}

DEBUGGING = {
    **each("step.", STEP, "cpuid prefixed-cpuid rdmsr wrmsr xsetbv invd in ins watched-write"),
    **each("step.mov-", STEP, "cr3 cr0 ss-then-cpuid ss-then-watched-write"),
    "step.one-round-of-rep-ins": STEP,
    "step.rounds-left": 2,
    **each("step.", STEP, "watched-change mov-ss-then-watched-change"),
    **each("sti-shadow.", "interrupt", "cpuid rdmsr mov-cr3 hlt watched-write watched-change"),
    **each("store.", "yes", "register immediate displaced indexed on-the-stack narrow misaligned"),
    **each("store.", "yes", "short-address exchange across-pages marks-dirty"),
    **each("debug.", "#DB(1)", "instruction instruction-after-an-exit"),
    "debug.instruction-after-a-resumed-exit": "#DB(1)",
    **each("debug.", "#DB(2)", "data data-in-a-watched-page"),
    "debug.general-detect": "#DB(2000)",
    "debug.int1": "#DB(0)",
    "debug.registers-outlast-an-exit": "yes",
    "alignment.misaligned": "#AC(0)",
    "alignment.aligned": "ok",
}

DEVICES = {
    "port.in-8": 0xFFFFFFFF_FFFFFF86,  # The IDs of the PIIX3's IDE controller.
    "port.in-16": 0xFFFFFFFF_FFFF8086,
    "port.in-32": 0x70108086,
    **each("port.", "yes", "rep-ins-across-pages rep-outs-downward ins-with-32-bit-addresses"),
    "port.rep-ins-of-nothing": "ok",
    "port.ins-to-unmapped": "#PF(2)",
    "port.fault-sets-cr2": "yes",
    "port.outs-from-unmapped": "#PF(0)",
    "port.ins-to-non-canonical": GP,
    "address.move-apic-above-512-gib": "ok",
    "address.apic-interrupts-from-there": "interrupt",
    "address.last-reads-as": 0xFFFFFFFF,
    **each("address.", "yes", "apic-answers-there ram-above-4-gib root-above-4-gib"),
    "bar.sizing": 0xFFF1,
    "bar.moves": 0xD001,
    **each("bar.", "yes", "device-answers-there moves-back"),
}

TIME = {
    **each("tsc.", "yes", "moves-forward moves-back adjust-follows follows-adjust"),
    **each("tsc.", "yes", "deadline armed-deadline-follows"),
    **each("tsc.deadline-after-moving-", "yes", "forward back"),
    **each("tsc.", "yes", "wraps deadline-before-the-wrap deadline-after-the-wrap"),
}

ON_EVERY_MODEL = (
    FIRMWARE | STARTUP | CONTROL_REGISTERS | INSTRUCTIONS | MSRS | DELIVERY | NMIS | DEBUGGING
) | (DEVICES | TIME)

ON_NEWER_MODELS = {
    **each("runs.", "ok", "rdpid tpause umwait"),
    "cpuid.ospke-follows-cr4": "yes",
}

# Without the hypervisor, and with it.
DIFFERENT_BY_DESIGN = {
    "cpuid.names-underwatch": ("no", "yes"),
    "cr4.write-with-vmxe": ("ok", GP),
    "msr.read-vmx-basic": ("ok", GP),
    "runs.monitor": ("ok", "absent"),
    "microcode.unmapped-update": ("ok", GP),  # Bochs never reads an update.
}

# The bits of CPUID that may differ, by leaf, subleaf and register.
HIDDEN_BITS = {
    "1.0.ecx": {2: "DTES64", 3: "MONITOR", 4: "DS-CPL", 5: "VMX", 6: "SMX"},
    "1.0.edx": {21: "DS"},
    "7.0.ebx": {25: "processor trace"},
    "7.0.edx": {18: "PCONFIG"},
    "7.1.eax": {17: "FRED", 27: "MSRLIST"},
    "D.1.ecx": {8: "processor trace state"},
}
ADDED_BITS = {"1.0.ecx": {31: "hypervisor"}}
