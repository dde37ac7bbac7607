#include "tools/uw/box/messages.h"

#include "tools/uw/errors.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int failure_status = STATUS_FAILED;

static char* text_from(const char* format, va_list* values) {
    char* made = NULL;
    if (vasprintf(&made, format, *values) < 0) {
        say("no memory is left: free some, and try again");
        exit(failure_status);
    }
    return made;
}

#define TEXT_AFTER(format)                                                                         \
    ({                                                                                             \
        va_list values;                                                                            \
        va_start(values, format);                                                                  \
        char* made = text_from(format, &values);                                                   \
        va_end(values);                                                                            \
        made;                                                                                      \
    })

char* text(const char* format, ...) {
    return TEXT_AFTER(format);
}

void tell(const char* format, ...) {
    fflush(stdout);
    say(shown(TEXT_AFTER(format)));
}

void refuse(const char* format, ...) {
    tell("%s", TEXT_AFTER(format));
    _exit(failure_status);
}

int must(long result, const char* what, ...) {
    if (result < 0) {
        const char* reason = strerror(errno);
        refuse("cannot %s: %s", TEXT_AFTER(what), reason);
    }
    return (int)result;
}

const char* shown(const char* untrusted) {
    char* safe = text("%*s", (int)(strlen(untrusted) * strlen("\\xNN")), "");
    char* end = safe;
    for (const unsigned char* at = (const unsigned char*)untrusted; *at != '\0'; ++at) {
        end += sprintf(end, *at >= ' ' && *at <= '~' && *at != '\\' ? "%c" : "\\x%02x", *at);
    }
    return safe;
}
