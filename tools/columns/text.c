#include "text.h"

#include <string.h>

enum { decimal = 10, hexadecimal = 16, max_digits = 20, first_beyond_ascii = 0x80 };
enum { value_missing, value_number, value_bytes };

static char* put(char* out, const char* word) {
    while (*word != 0) {
        *out++ = *word++;
    }
    return out;
}

static inline char* put_digits(char* out, uint64_t value, unsigned base) {
    char digits[max_digits];
    size_t count = 0;
    do {
        digits[count++] = "0123456789abcdef"[value % base];
        value /= base;
    } while (value != 0);
    while (count > 0) {
        *out++ = digits[--count];
    }
    return out;
}

char* put_hex(char* out, uint64_t value) {
    return put_digits(put(out, "0x"), value, hexadecimal);
}

static bool needs_escape(const uint8_t* at, const uint8_t* end) {
    return *at >= first_beyond_ascii || (*at == '\\' && at + 1 < end && at[1] == 'x');
}

char* put_text(char* out, struct Span text) {
    for (const uint8_t* at = text.at; at < text.end; ++at) {
        if (needs_escape(at, text.end)) {
            return NULL;
        }
        *out++ = (char)*at;
    }
    return out;
}

static char* put_quoted(char* out, struct Span text) {
    *out++ = '"';
    for (const uint8_t* at = text.at; at < text.end; ++at) {
        if (*at < ' ' || needs_escape(at, text.end)) {
            return NULL;
        }
        if (*at == '"' || *at == '\\') {
            *out++ = '\\';
        }
        *out++ = (char)*at;
    }
    return put(out, "\"");
}

static char* put_key(char* out, struct Span name, bool is_first) {
    out = put_quoted(put(out, is_first ? "{" : ","), name);
    return out ? put(out, ":") : NULL;
}

char* put_counts(char* out, struct Cursor* cursor) {
    const uint64_t count = read_number(cursor);
    for (uint64_t index = 0; index < count; ++index) {
        out = put_key(out, read_sized(cursor), index == 0);
        const uint64_t value = read_number(cursor);
        if (!out || cursor->failed) {
            return NULL;
        }
        out = put_digits(out, value, decimal);
    }
    return count > 0 ? put(out, "}") : NULL;
}

static char* put_choice(char* out, uint64_t value, struct Span words) {
    for (uint64_t index = 0; words.at; ++index) {
        const struct Span word = split(&words, '|');
        if (index == value && size_of(word) > 0) {
            return put_quoted(out, word);
        }
    }
    return NULL;
}

static char* put_number(char* out, uint64_t value, struct Span format) {
    if (memchr(format.at, '|', size_of(format))) {
        return put_choice(out, value, format);
    }
    switch (size_of(format) == 1 ? *format.at : 0) {
    case 'd':
        return (int64_t)value < 0 ? put_digits(put(out, "-"), -value, decimal)
                                  : put_digits(out, value, decimal);
    case 'x':
        return put(put_hex(put(out, "\""), value), "\"");
    case 'f':
        return put(out, value != 0 ? "true" : "false");
    default:
        return put_digits(out, value, decimal);
    }
}

static char* put_value(char* out, struct Cursor* cursor, struct Span format) {
    switch (read_number(cursor)) {
    case value_missing:
        return put(out, "null");
    case value_number:
        return put_number(out, read_number(cursor), format);
    case value_bytes: {
        const struct Span text = read_sized(cursor);
        const bool is_text = size_of(format) == 1 && (*format.at == 's' || *format.at == 'p');
        return is_text && size_of(text) > 0 ? put_quoted(out, text) : NULL;
    }
    default:
        return NULL;
    }
}

static bool is_among(struct Span name, const char* names) {
    const size_t size = size_of(name);
    for (const char* comma = names; comma[1] != 0; comma = strchr(comma + 1, ',')) {
        if (strncmp(comma + 1, (const char*)name.at, size) == 0 && comma[size + 1] == ',') {
            return true;
        }
    }
    return false;
}

char* put_values(char* out, struct Span values, const char* reserved_names) {
    struct Cursor cursor = {.rest = values};
    struct Span layout = read_sized(&cursor);
    const uint64_t count = read_number(&cursor);
    for (uint64_t index = 0; index < count; ++index) {
        if (!layout.at) {
            return NULL;
        }
        struct Span format = split(&layout, ',');
        const struct Span name = split(&format, ':');
        out = put_key(out, name, index == 0);
        if (!out || !format.at || is_among(name, reserved_names)) {
            return NULL;
        }
        out = put_value(out, &cursor, format);
        if (!out || cursor.failed) {
            return NULL;
        }
    }
    return count > 0 ? put(out, "}") : NULL;
}
