// Turns the intact frames of one boot into columns, and stops at whatever else it meets.
// underwatch/tables/shortcut.py mirrors these structures, owns all memory, and decodes the rest.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    max_frame = 16384,
    max_types = 64,
    max_fields = 16,
    max_growth = 8, // No byte of a frame becomes more bytes of text.
};

enum Kind {
    kind_number,
    kind_address,
    kind_page,
    kind_text,
    kind_strings,
    kind_counts,
    kind_values,
};

// The columns of numbers that precede those of the fields.
enum Common {
    at_position,
    at_boot,
    at_seq,
    at_time,
    at_wall,
    at_cpu,
    at_fields_sent,
    common_columns,
};

// As in Arrow, each string ends where the next begins, and so does each list of strings.
struct Field {
    int64_t kind;
    char* bytes;
    int32_t* string_offsets;
    int32_t* list_offsets;
};

struct Table {
    int64_t width; // 0 for a type that is left to Python.
    int64_t rows;
    uint64_t* numbers; // One column after another, each with room for `max_rows`.
    struct Field fields[max_fields];
};

struct Scan {
    int64_t max_rows;
    int64_t max_bytes;
    int64_t max_strings;
    const char* reserved_names; // Each between commas.
    uint64_t long_gap;

    const uint8_t* identity; // As the boot's last vital frame had it.
    uint64_t identity_size;
    uint64_t tag;
    uint64_t boot;
    uint64_t boot_clock; // This and the other times are in microseconds.
    uint64_t is_recording;

    uint64_t seq;
    uint64_t time;
    uint64_t missing;
    uint64_t clock; // 0 before the first note.
    uint64_t position;

    struct Table tables[max_types];
};

// Returns the offset of the first byte that it did not take.
__attribute__((visibility("default"))) size_t scan_frames(struct Scan* scan, const uint8_t* data,
                                                          size_t offset, size_t size);
