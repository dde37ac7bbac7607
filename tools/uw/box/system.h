// What is asked of the system: small files, its programs and its clock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
