// The framing and the header, as docs/log-format.md describes them.

#include <string.h>

#include "fields.h"

enum { frame_end = 0xc0, escape = 0xc1, escaped_bit = 0x20 };
enum { crc_size = 4, tag_size = 2, byte_bits = 8, byte_values = 256 };
enum { form_bits = 2, form_typed = 0, form_identified = 3 };
enum { decimal = 10, max_clock_digits = 17 };

static const uint32_t crc_polynomial = 0xedb88320;
static const uint32_t crc_residue = 0xdebb20e3;
static const uint8_t note_marker[] = {escape, 'U', 'W'};
static const uint64_t latest_time = 1ULL << 50; // Python's floats round some later ones.

static uint32_t crc_table[byte_values];

__attribute__((constructor)) static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < byte_values; ++byte) {
        uint32_t crc = byte;
        for (int bit = 0; bit < byte_bits; ++bit) {
            crc = (crc >> 1) ^ ((crc & 1) != 0 ? crc_polynomial : 0);
        }
        crc_table[byte] = crc;
    }
}

// Takes a frame and its end from `input`, and returns its body. That is empty if it is damaged.
static struct Span unseal(struct Span* input, uint8_t* body) {
    const struct Span none = {body, body};
    const uint8_t* at = input->at;
    const uint8_t* limit = size_of(*input) > max_frame ? at + max_frame : input->end;
    uint32_t crc = UINT32_MAX;
    size_t size = 0;
    while (at < limit && *at != frame_end) {
        uint8_t byte = *at++;
        if (byte == escape) {
            byte = at < limit ? *at++ ^ escaped_bit : 0;
            if (byte != frame_end && byte != escape && byte != '\n') {
                return none;
            }
        }
        body[size++] = byte;
        crc = crc_table[(uint8_t)(crc ^ byte)] ^ (crc >> byte_bits);
    }
    if (at == limit || size <= crc_size || crc != crc_residue) {
        return none;
    }
    input->at = at + 1;
    return (struct Span){body, body + size - crc_size};
}

static bool take_note(struct Scan* scan, struct Span body) {
    const uint8_t kind = *body.at++;
    if (kind == 'H') { // Seals are for `verify`.
        return size_of(body) > 0;
    }
    if (kind != 'C' || size_of(body) == 0 || size_of(body) > max_clock_digits || *body.at == '0') {
        return false;
    }
    uint64_t clock = 0;
    for (; body.at < body.end; ++body.at) {
        if (*body.at < '0' || *body.at > '9') {
            return false;
        }
        clock = clock * decimal + (*body.at - '0');
    }
    scan->clock = clock;
    return true;
}

// Whether a vital frame tells nothing new: Python settles the account of missing events.
static bool has_known_identity(const struct Scan* scan, struct Cursor* cursor, uint64_t missing) {
    const struct Span identity = read_bytes(cursor, scan->identity_size);
    return missing == 0 && !cursor->failed &&
           memcmp(identity.at, scan->identity, scan->identity_size) == 0;
}

static bool take_event(struct Scan* scan, struct Span body) {
    struct Cursor cursor = {.rest = body};
    const uint64_t lead = read_number(&cursor);
    const struct Span tag = read_bytes(&cursor, tag_size);
    const uint64_t seq = read_number(&cursor);
    const uint64_t time = read_number(&cursor);
    const uint64_t form = lead & ((1U << form_bits) - 1);
    const uint64_t type =
        form == form_typed || form == form_identified ? read_number(&cursor) : form;
    if (cursor.failed || (uint64_t)(tag.at[0] | tag.at[1] << byte_bits) != scan->tag ||
        seq <= scan->seq || time < scan->time || time > latest_time || type >= max_types) {
        return false;
    }
    const uint64_t gap = seq - scan->seq - 1;
    if ((gap > 0 && time - scan->time > scan->long_gap) ||
        (form == form_identified && !has_known_identity(scan, &cursor, scan->missing + gap))) {
        return false;
    }
    struct Table* table = &scan->tables[type];
    if (table->width == 0 || table->rows == scan->max_rows || !put_fields(scan, table, &cursor)) {
        return false;
    }
    *cell(scan, table, at_position) = scan->position++;
    *cell(scan, table, at_boot) = scan->boot;
    *cell(scan, table, at_seq) = scan->seq = seq;
    *cell(scan, table, at_time) = scan->time = time;
    *cell(scan, table, at_wall) = scan->clock != 0 ? scan->clock : scan->boot_clock + time;
    *cell(scan, table, at_cpu) = lead >> form_bits;
    scan->missing += gap;
    ++table->rows;
    return true;
}

size_t scan_frames(struct Scan* scan, const uint8_t* data, size_t offset, size_t size) {
    uint8_t storage[max_frame];
    for (;;) {
        struct Span input = {data + offset, data + size};
        const bool is_note = scan->is_recording && size_of(input) > sizeof note_marker &&
                             memcmp(input.at, note_marker, sizeof note_marker) == 0;
        input.at += is_note ? sizeof note_marker : 0;
        const struct Span body = unseal(&input, storage);
        if (size_of(body) == 0 || !(is_note ? take_note(scan, body) : take_event(scan, body))) {
            return offset;
        }
        offset = (size_t)(input.at - data);
    }
}
