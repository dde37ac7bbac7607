#include "tools/uw/box/settings.h"

#include "introspect/compartments/entry.h"
#include "tools/uw/box/network.h"
#include "tools/uw/box/paths.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char VERSION[] = "1";
static const char UNITS[] = "KMGT";
static const uint64_t MOST_BYTES = UINT64_C(1) << 50;
enum { UNIT_BITS = 10, MIB = 1 << 20, MOST_CPU = 100000, MOST_TASKS = 4000000 };

static const char* source = ""; // Where the value stands, unless on the command line.

static bool is(const char* one, const char* other) {
    return strcmp(one, other) == 0;
}

uint64_t parse_size(const char* key, const char* value, uint64_t least) {
    if (is(value, "none")) {
        return 0;
    }
    char* end = NULL;
    const uint64_t number = strtoull(value, &end, 10);
    const char* unit = *end != '\0' ? strchr(UNITS, toupper((unsigned char)*end)) : NULL;
    const int shift = unit != NULL ? UNIT_BITS * (int)(unit - UNITS + 1) : 0;
    end += unit != NULL;
    if (!isdigit((unsigned char)value[0]) || number > MOST_BYTES >> shift ||
        number << shift < least ||
        !(*end == '\0' || strcasecmp(end, "B") == 0 || strcasecmp(end, "iB") == 0)) {
        refuse("%s'%s' is no size for %s: give %" PRIu64 "M or more, or none", source, value, key,
               least / MIB);
    }
    return number << shift;
}

static uint64_t parse_count(const char* key, const char* value, uint64_t least, uint64_t most) {
    if (is(value, "none")) {
        return 0;
    }
    char* end = NULL;
    const uint64_t number = strtoull(value, &end, 10);
    end += is(key, "cpu") && *end == '%';
    if (!isdigit((unsigned char)value[0]) || *end != '\0' || number < least || number > most) {
        refuse("%s'%s' is no limit for %s: give %" PRIu64 " to %" PRIu64 ", or none", source, value,
               key, least, most);
    }
    return number;
}

static uint32_t parse_address(const char* value) {
    if (is(value, "none")) {
        return 0;
    }
    struct in_addr parsed = {0};
    const uint32_t address = inet_pton(AF_INET, value, &parsed) == 1 ? ntohl(parsed.s_addr) : 0;
    const uint32_t network = address >> IN_CLASSA_NSHIFT;
    if (network == 0 || network == IN_LOOPBACKNET || address >= INADDR_UNSPEC_GROUP ||
        address == HOST_ADDRESS) {
        refuse("%s'%s' is no address for a compartment: give one such as %s, or none", source,
               value, spell_address(HOST_ADDRESS + 1));
    }
    return address;
}

static void add_path(struct Texts* paths, const char* value) {
    const char* path = absolute(value);
    if (is(path, "/") || strchr(path, '\n') != NULL ||
        isspace((unsigned char)path[strlen(path) - 1])) {
        refuse(
            "%s'%s' cannot be listed: give a path below /, on one line, with no space at its end",
            source, value);
    }
    append(paths, path);
    sort_once_each(paths);
}

static void remove_path(struct Texts* paths, const char* value) {
    const size_t before = paths->count;
    drop(paths, absolute(value));
    if (paths->count == before) {
        refuse("%s is not listed: see uw box show", value);
    }
}

bool set(struct Settings* settings, const char* key, const char* value) {
    if (is(key, "cpu")) {
        settings->cpu = parse_count(key, value, 1, MOST_CPU);
    } else if (is(key, "memory")) {
        settings->memory = parse_size(key, value, UINT64_C(2) * MIB);
    } else if (is(key, "tasks")) {
        settings->tasks = parse_count(key, value, 2, MOST_TASKS);
    } else if (is(key, "address")) {
        settings->address = parse_address(value);
    } else if (is(key, "isolation")) {
        if (!is(value, "on") && !is(value, "off")) {
            refuse("%sisolation is '%s': give on or off", source, value);
        }
        settings->is_isolated = is(value, "on");
    } else if (is(key, "hide")) {
        add_path(&settings->hidden, value);
    } else if (is(key, "unhide")) {
        remove_path(&settings->hidden, value);
    } else if (is(key, "service")) {
        add_path(&settings->services, value);
        if (settings->services.count > UW_MAX_HOST_SERVICES) {
            refuse("%sover %u services are listed: list their folder", source,
                   UW_MAX_HOST_SERVICES);
        }
    } else if (is(key, "no-service")) {
        remove_path(&settings->services, value);
    } else {
        return false;
    }
    return true;
}

const char* spell_address(uint32_t address) {
    return address == 0 ? "none" : text("%s", inet_ntoa((struct in_addr){htonl(address)}));
}

static const char* spell_limit(uint64_t limit) {
    return limit == 0 ? "none" : text("%" PRIu64, limit);
}

static const char* spell_paths(const char* key, const struct Texts* paths) {
    const char* lines = "";
    for (size_t i = 0; i < paths->count; ++i) {
        lines = text("%s%s = %s\n", lines, key, paths->items[i]);
    }
    return lines;
}

const char* spell_settings(const struct Settings* settings) {
    return text(
        "version = %s\naddress = %s\nisolation = %s\ncpu = %s\nmemory = %s\ntasks = %s\n%s%s",
        VERSION, spell_address(settings->address), settings->is_isolated ? "on" : "off",
        spell_limit(settings->cpu), spell_limit(settings->memory), spell_limit(settings->tasks),
        spell_paths("hide", &settings->hidden), spell_paths("service", &settings->services));
}

static char* trimmed(char* words) {
    for (char* end = words + strlen(words); end > words && isspace((unsigned char)end[-1]);) {
        *--end = '\0';
    }
    return words + strspn(words, " \t");
}

struct Settings parse_settings(const char* path, char* content) {
    struct Settings settings = {.is_isolated = true};
    bool has_version = false;
    int number = 0;
    for (char* line = NULL; (line = strsep(&content, "\n")) != NULL;) {
        source = text("%s:%d: ", path, ++number);
        const char* key = trimmed(strsep(&line, "="));
        const char* value = line != NULL ? trimmed(line) : "";
        if (is(key, "version")) {
            if (!is(value, VERSION)) {
                refuse("%sthis release reads version %s, not %s: upgrade", source, VERSION, value);
            }
            has_version = true;
        } else if (key[0] != '#' && (key[0] != '\0' || line != NULL) &&
                   !set(&settings, key, value)) {
            refuse("%sthere is no setting '%s': remove the line", source, key);
        }
    }
    if (!has_version) {
        refuse("%s is damaged: begin it with the line 'version = %s'", path, VERSION);
    }
    source = "";
    return settings;
}
