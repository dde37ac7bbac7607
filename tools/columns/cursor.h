// Reads the values of a frame's body. After a failure it gives zeros and empty spans.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct Span {
    const uint8_t* at;
    const uint8_t* end;
};

struct Cursor {
    struct Span rest;
    bool failed;
};

static inline size_t size_of(struct Span span) {
    return (size_t)(span.end - span.at);
}

static inline uint64_t read_number(struct Cursor* cursor) {
    enum { more = 0x80, bits_a_byte = 7, last_shift = 63 };
    uint64_t value = 0;
    for (unsigned shift = 0; cursor->rest.at < cursor->rest.end; shift += bits_a_byte) {
        const uint64_t byte = *cursor->rest.at++;
        if (shift == last_shift && byte > 1) {
            break;
        }
        value |= (byte & (more - 1)) << shift;
        if (byte < more) {
            return value;
        }
    }
    cursor->failed = true;
    return 0;
}

static inline struct Span read_bytes(struct Cursor* cursor, uint64_t size) {
    if (size > size_of(cursor->rest)) {
        cursor->failed = true;
        size = 0;
    }
    cursor->rest.at += size;
    return (struct Span){cursor->rest.at - size, cursor->rest.at};
}

static inline struct Span read_sized(struct Cursor* cursor) {
    return read_bytes(cursor, read_number(cursor));
}

// Takes what precedes the next `separator`, and that too. `at` is null after the last part.
static inline struct Span split(struct Span* rest, uint8_t separator) {
    struct Span part = {rest->at, rest->at};
    while (part.end < rest->end && *part.end != separator) {
        ++part.end;
    }
    rest->at = part.end < rest->end ? part.end + 1 : NULL;
    return part;
}
