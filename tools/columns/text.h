// Spells values as `underwatch events` does. Each function returns the new end of the output, or
// null for a value that needs more care than it takes.
#pragma once

#include "cursor.h"

char* put_hex(char* out, uint64_t value);
char* put_text(char* out, struct Span text);

// These two give JSON objects.
char* put_counts(char* out, struct Cursor* cursor);
char* put_values(char* out, struct Span values, const char* reserved_names);
