// `uw mark`: puts text in the log.
#include "tools/uw/commands.h"
#include "tools/uw/errors.h"
#include "tools/uw/hypervisor.h"
#include "tools/uw/pauses.h"

#include <string.h>

enum { MAX_ATTEMPTS = 1000 };
static const double RETRY_SECONDS = 0.001;

static int mark(const char* text, size_t size) {
    if (size > UW_MAX_MARK_SIZE) {
        fprintf(stderr, "uw: a mark holds %u bytes at most: shorten it\n", UW_MAX_MARK_SIZE);
        return STATUS_FAILED;
    }
    if (!is_watched()) {
        return fail("no mark was made, since this machine does not run under Underwatch");
    }
    for (int attempt = 0; attempt < MAX_ATTEMPTS; ++attempt) {
        if (hypercall(UW_CALL_MARK, text, size) == UW_STATUS_OK) {
            return 0;
        }
        pause_for(RETRY_SECONDS);
    }
    return fail("the hypervisor is getting too many marks: send fewer");
}

static int mark_words(int count, char** words) {
    char text[UW_MAX_MARK_SIZE + 1];
    size_t size = 0;
    for (int i = 0; i < count && size <= UW_MAX_MARK_SIZE; ++i) {
        size += snprintf(text + size, sizeof text - size, i == 0 ? "%s" : " %s", words[i]);
    }
    return mark(text, size);
}

// One bad line does not cost the others.
static int mark_lines(void) {
    int status = 0;
    char line[UW_MAX_MARK_SIZE + 1];
    size_t size = 0;
    for (int next = 0; (next = getchar()) != EOF;) {
        if (next == '\n') {
            status |= mark(line, size);
            size = 0;
        } else if (size < sizeof line) {
            line[size++] = (char)next;
        }
    }
    return size != 0 ? status | mark(line, size) : status;
}

int mark_command(int count, char** words) {
    return count == 1 && strcmp(words[0], "-") == 0 ? mark_lines() : mark_words(count, words);
}
