#include "fields.h"

#include "text.h"

enum { page_bits = 12, word_bits = 64 };

static bool put_strings(const struct Scan* scan, const struct Field* field, int64_t row,
                        struct Span strings) {
    int32_t count = field->list_offsets[row];
    if (count + max_frame >= scan->max_strings ||
        field->string_offsets[count] + max_frame > scan->max_bytes) {
        return false;
    }
    // The zero after the last string starts no other.
    while (strings.at && size_of(strings) > 0) {
        const char* end = put_text(field->bytes + field->string_offsets[count], split(&strings, 0));
        if (!end) {
            return false;
        }
        field->string_offsets[++count] = (int32_t)(end - field->bytes);
    }
    field->list_offsets[row + 1] = count;
    return true;
}

static char* spell(const struct Scan* scan, int64_t kind, char* out, struct Cursor* cursor) {
    switch (kind) {
    case kind_address:
        return put_hex(out, read_number(cursor));
    case kind_page: {
        const uint64_t page = read_number(cursor);
        return page >> (word_bits - page_bits) == 0 ? put_hex(out, page << page_bits) : NULL;
    }
    case kind_counts:
        return put_counts(out, cursor);
    case kind_values:
        return put_values(out, read_sized(cursor), scan->reserved_names);
    default:
        return put_text(out, read_sized(cursor));
    }
}

static bool put_field(const struct Scan* scan, const struct Table* table, int64_t index,
                      struct Cursor* cursor) {
    const struct Field* field = &table->fields[index];
    const bool was_sent = size_of(cursor->rest) > 0;
    const int64_t row = table->rows;
    if (field->kind == kind_number) {
        *cell(scan, table, common_columns + index) = was_sent ? read_number(cursor) : 0;
        return true;
    }
    if (field->kind == kind_strings) {
        return put_strings(scan, field, row, was_sent ? read_sized(cursor) : cursor->rest);
    }
    if (field->string_offsets[row] + max_growth * max_frame > scan->max_bytes) {
        return false;
    }
    char* end = field->bytes + field->string_offsets[row];
    end = was_sent ? spell(scan, field->kind, end, cursor) : end;
    if (!end) {
        return false;
    }
    field->string_offsets[row + 1] = (int32_t)(end - field->bytes);
    return true;
}

bool put_fields(const struct Scan* scan, struct Table* table, struct Cursor* cursor) {
    uint64_t sent = 0;
    for (int64_t index = 0; index < table->width; ++index) {
        sent += size_of(cursor->rest) > 0;
        if (!put_field(scan, table, index, cursor) || cursor->failed) {
            return false;
        }
    }
    *cell(scan, table, at_fields_sent) = sent;
    return true;
}
