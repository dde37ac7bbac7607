#include "tools/uw/options.h"

#include "tools/uw/errors.h"

#include <stdlib.h>
#include <string.h>

static const double MIN_INTERVAL = 0.1;
static const double MAX_INTERVAL = 5;
static const char INTERVAL_IS[] = "--interval=";

static double parse_interval(const char* text) {
    char* end = NULL;
    const double seconds = strtod(text, &end);
    if (*end == '\0' && seconds >= MIN_INTERVAL && seconds <= MAX_INTERVAL) {
        return seconds;
    }
    fprintf(stderr, "uw: '%s' is no interval: give %g to %g seconds\n", text, MIN_INTERVAL,
            MAX_INTERVAL);
    exit(STATUS_USAGE);
}

struct Options parse_options(int count, char** words) {
    struct Options options = {.interval = 1};
    for (int i = 0; i < count; ++i) {
        if (strcmp(words[i], "--background") == 0) {
            options.background = true;
        } else if (strcmp(words[i], "--print") == 0) {
            options.print = true;
        } else if (strcmp(words[i], "--interval") == 0) {
            options.interval = parse_interval(++i < count ? words[i] : "");
        } else if (strncmp(words[i], INTERVAL_IS, strlen(INTERVAL_IS)) == 0) {
            options.interval = parse_interval(words[i] + strlen(INTERVAL_IS));
        } else {
            fprintf(stderr, "uw: report has no option '%s': see uw --help\n", words[i]);
            exit(STATUS_USAGE);
        }
    }
    if (options.print && options.background) {
        say("--print exits at once, so it cannot go with --background: leave one out");
        exit(STATUS_USAGE);
    }
    return options;
}

bool is_help(const char* word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}
