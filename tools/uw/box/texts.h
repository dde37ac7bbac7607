// Lists of texts.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct Texts {
    const char** items;
    size_t count;
    size_t capacity;
};

void append(struct Texts* texts, const char* item);
bool has(const struct Texts* texts, const char* item);
void drop(struct Texts* texts, const char* item);
void sort_once_each(struct Texts* texts);
