#include "tools/uw/box/texts.h"

#include "tools/uw/array.h"

#include <string.h>

void append(struct Texts* texts, const char* item) {
    texts->items = reserve(texts->items, &texts->capacity, texts->count + 1, sizeof item);
    texts->items[texts->count++] = item;
}

bool has(const struct Texts* texts, const char* item) {
    for (size_t i = 0; i < texts->count; ++i) {
        if (strcmp(texts->items[i], item) == 0) {
            return true;
        }
    }
    return false;
}

void drop(struct Texts* texts, const char* item) {
    size_t kept = 0;
    for (size_t i = 0; i < texts->count; ++i) {
        if (strcmp(texts->items[i], item) != 0) {
            texts->items[kept++] = texts->items[i];
        }
    }
    texts->count = kept;
}

static int compare_texts(const void* one, const void* other) {
    return strcmp(*(const char* const*)one, *(const char* const*)other);
}

void sort_once_each(struct Texts* texts) {
    if (texts->count == 0) {
        return;
    }
    qsort(texts->items, texts->count, sizeof *texts->items, compare_texts);
    size_t kept = 1;
    for (size_t i = 1; i < texts->count; ++i) {
        if (strcmp(texts->items[i], texts->items[kept - 1]) != 0) {
            texts->items[kept++] = texts->items[i];
        }
    }
    texts->count = kept;
}
