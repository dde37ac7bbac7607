#pragma once

#include "columns.h"
#include "cursor.h"

// Fills in the fields of the table's next row, which counts only once the caller raises `rows`.
bool put_fields(const struct Scan* scan, struct Table* table, struct Cursor* cursor);

static inline uint64_t* cell(const struct Scan* scan, const struct Table* table, int64_t column) {
    return &table->numbers[column * scan->max_rows + table->rows];
}
