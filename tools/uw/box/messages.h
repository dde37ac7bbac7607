// Text and errors. A command is short-lived, so it frees no text, and ends at an error.
#pragma once

#define PRINTF_LIKE(format) __attribute__((__format__(printf, (format), (format) + 1)))

// The status with which `refuse` and `must` exit.
extern int failure_status;

void tell(const char* format, ...) PRINTF_LIKE(1);
_Noreturn void refuse(const char* format, ...) PRINTF_LIKE(1);

// Passes a system call's result on, or exits with "cannot WHAT" and the reason.
int must(long result, const char* what, ...) PRINTF_LIKE(2);

char* text(const char* format, ...) PRINTF_LIKE(1);

// As it is safe to show: each byte that is not plain ASCII becomes \xNN.
const char* shown(const char* untrusted);
