// Errors, text and small files. A command is short-lived, so it frees no text, and ends at an
// error.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format) __attribute__((__format__(printf, (format), (format) + 1)))

// The status with which `refuse` and `must` exit.
extern int failure_status;

void tell(const char* format, ...) PRINTF_LIKE(1);
_Noreturn void refuse(const char* format, ...) PRINTF_LIKE(1);

// Passes a system call's result on, or exits with "cannot WHAT" and the reason.
int must(long result, const char* what, ...) PRINTF_LIKE(2);

char* text(const char* format, ...) PRINTF_LIKE(1);

struct Texts {
    const char** items;
    size_t count;
    size_t capacity;
};

void append(struct Texts* texts, const char* item);
bool has(const struct Texts* texts, const char* item);
void drop(struct Texts* texts, const char* item);
void sort_once_each(struct Texts* texts);

// As it is safe to show: each byte that is not plain ASCII becomes \xNN.
const char* shown(const char* untrusted);

// All of a file, with a zero after it, or null.
char* read_file(const char* path, size_t* size);

// For the kernel's own files. Gives -1 as a system call does.
int write_file(const char* path, const char* content);

// After a power cut the file is wholly old or wholly new.
void replace_file(const char* path, const char* content, size_t size);

// Runs a program of the system, and tells whether it succeeded.
bool call(const char* const words[]);

// On the clock that stamps files.
int64_t now_in_nanoseconds(void);

static inline int64_t nanoseconds(int64_t seconds, int64_t rest) {
    return seconds * 1000000000 + rest;
}
