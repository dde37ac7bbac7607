// Variables of many types in many kinds of place, to be read both by GDB and from the DWARF.

#include <stddef.h>

#define OPAQUE __attribute__((noinline, used))
#define INLINED static inline __attribute__((always_inline))

struct point {
    int x;
    long y;
};

union word {
    unsigned whole;
    unsigned char low;
};

enum colour { RED = 3, GREEN = 7 };

typedef long (*handler)(long);
typedef short triple[3];

extern char** environ;
extern int total;
int total = 40;
static volatile long sink;
static struct point corners[2] = {{1, 2}, {3, 4}};
static struct {
    int hidden;
} nameless = {9};

OPAQUE long consume(long value) {
    sink = value;
    __asm__ volatile("" : "+r"(value) : : "memory", "rdi", "rsi", "rdx", "rcx", "r8", "r9");
    return value + 1;
}

OPAQUE void touch(const void* pointer) {
    __asm__ volatile("" : : "r"(pointer) : "memory");
}

INLINED long twice(long value) {
    static int calls = 11;
    long doubled = consume(value) * 2;
    touch(&calls); // inlined
    return doubled + value;
}

OPAQUE long types(const struct point* point, size_t count, enum colour colour, handler call) {
    char text[8] = "abcdefg";
    triple shorts = {-1, 2, 3};
    struct point copy = *point;
    union word word = {0x1234};
    const char* const names[2] = {text, text + 1};
    __typeof__(nameless)* unnamed = &nameless; // NOLINT(*-parentheses)
    const int five = 5;
    int negative = -7;
    touch(text); // types
    touch(shorts);
    touch(&copy);
    touch(&word);
    touch((const void*)names);
    touch(unnamed);
    return call((long)count + colour + five + negative) + point->x;
}

OPAQUE long arithmetic(long seed, unsigned long bits) {
    long sum = seed + 100;
    long product = seed * 12;
    long halved = seed >> 1;
    unsigned long mixed = (~bits >> 3) ^ (bits << 2);
    long opposite = -seed;
    long gap = seed - (long)bits;
    sink = 1; // arithmetic
    (void)sum, (void)product, (void)halved, (void)mixed, (void)opposite, (void)gap;
    return seed ^ (long)bits;
}

OPAQUE long blocks(int depth) {
    long result = twice(depth);
    for (int step = 0; step < depth; step++) {
        long depth = consume(step + 20);
        result += consume(depth); // shadowed
        sink = depth;
    }
    return result + twice(result);
}

OPAQUE long aligned(int size) {
    _Alignas(64) long wide = size;
    char varying[size];
    varying[0] = 'v';
    touch(&wide);
    touch(varying);
    return consume(wide) + 1;
}

OPAQUE long lost(long early, struct point split) {
    consume(early);
    sink = 2; // lost
    return split.x + split.y;
}

int main(int argc, char** argv) {
    touch((const void*)environ);
    touch(argv[0]);
    touch(corners);
    total += (int)types(&corners[1], consume(argc), GREEN, consume);
    total += (int)arithmetic(consume(-78), consume(0x1233));
    total += (int)blocks((int)consume(1));
    total += (int)aligned((int)consume(15));
    total += (int)lost(consume(4), corners[0]);
    return 0;
}
