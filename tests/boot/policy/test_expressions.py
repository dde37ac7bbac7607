"""Random expressions, compiled and run in the hypervisor, against Python's own arithmetic."""

import random
import struct

TYPES = {"s8": "b", "u8": "B", "s16": "h", "u16": "H", "s32": "i", "u32": "I", "s64": "q"}
NAMES = {f"v{at}": type for at, type in enumerate(TYPES)}


def number(chance, depth):
    """Its operands are small enough for nothing to overflow."""
    if depth == 0:
        return chance.choice([*NAMES, *NAMES, str(chance.randrange(200))])
    left, right = number(chance, depth - 1), number(chance, depth - 1)
    return chance.choice(
        [
            *(f"({left} {sign} {right})" for sign in "+-&|^"),
            *(f"({left} {sign} {chance.randrange(1, 8)})" for sign in ("*", "<<", ">>")),
            *(f"{sign}{left}" for sign in "-~"),
            f"({left} if {condition(chance, depth - 1)} else {right})",
        ]
    )


def condition(chance, depth):
    left, right = number(chance, depth), number(chance, 0)
    kinds = [f"{left} {sign} {right}" for sign in ("==", "!=", "<", "<=", ">", ">=")]
    kinds += [f"{left} {word} ({right}, -1, 7)" for word in ("in", "not in")]
    kinds += [f"-5 <= {left} < {right}", f"not {left}"]
    if depth:
        one, other = condition(chance, depth - 1), condition(chance, depth - 1)
        kinds += [f"{one} and {other}", f"{one} or {other}", f"not ({one} or {other})"] * 2
    return chance.choice(kinds)


def test_arithmetic_and_conditions_agree_with_python(probes):
    chance = random.Random(7)

    def compare(hit):
        with hit.buffer(4096) as place:
            names = {
                n: f'at("{type}", {place + 8 * at})' for at, (n, type) in enumerate(NAMES.items())
            }
            for _ in range(12):
                patterns = [chance.choice([0, 7, -1, chance.getrandbits(40)]) for _ in NAMES]
                hit.write(place, data := struct.pack("<7q", *patterns))
                values = {
                    name: struct.unpack_from(TYPES[type], data, 8 * at)[0]
                    for at, (name, type) in enumerate(NAMES.items())
                }
                for text in [make(chance, 2) for make in (number, condition) * 10]:
                    assert hit.evaluate(text, **names) == eval(text, {}, values), (text, values)

    probes.run(compare, timeout=600)


def test_what_is_missing_equals_nothing_and_text_compares_whole(probes):
    truths = {
        "none": None,
        "none + 1": None,
        "none is None": 1,
        "none is not None": 0,
        "not none": 1,
        **{f"none {rest}": 0 for rest in ("== 0", "!= 0", "< 1", ">= 0", "in (0,)", "not in (0,)")},
        'cast("char *", 8) != "a"': 0,
        "name": b"Linux",
        'name == "Linux"': 1,
        'name in ("Linu", "Linuxx")': 0,
        'name not in ("Linu", "Linuxx")': 1,
        'name.startswith("Lin")': 1,
        "port(0x3412)": 0x1234,
        "module_at(regs.rip)": None,
    }
    names = {"none": 'at("int", 1 << 62)', "name": "init_uts_ns.name.sysname"}
    assert probes.run(lambda hit: {text: hit.evaluate(text, **names) for text in truths}) == truths
