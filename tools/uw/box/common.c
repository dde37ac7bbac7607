#include "tools/uw/box/common.h"

#include "tools/uw/array.h"
#include "tools/uw/box/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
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

const char* shown(const char* untrusted) {
    char* safe = text("%*s", (int)(strlen(untrusted) * strlen("\\xNN")), "");
    char* end = safe;
    for (const unsigned char* at = (const unsigned char*)untrusted; *at != '\0'; ++at) {
        end += sprintf(end, *at >= ' ' && *at <= '~' && *at != '\\' ? "%c" : "\\x%02x", *at);
    }
    return safe;
}

char* read_file(const char* path, size_t* size) {
    enum { STEP = 1024 };
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return NULL;
    }
    struct {
        char* bytes;
        size_t capacity;
    } content = {0};
    size_t used = 0;
    for (int got = 1; got != 0; used += got) {
        content.bytes = reserve(content.bytes, &content.capacity, used + STEP + 1, 1);
        got = must(read(file, content.bytes + used, STEP), "read %s", path);
    }
    close(file);
    content.bytes[used] = '\0';
    if (size != NULL) {
        *size = used;
    }
    return content.bytes;
}

int write_file(const char* path, const char* content) {
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0) {
        return -1;
    }
    const bool written = write(file, content, strlen(content)) >= 0;
    close(file);
    return written ? 0 : -1;
}

void replace_file(const char* path, const char* content, size_t size) {
    const char* draft = text("%s.new", path);
    const int file =
        must(open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "make %s", draft);
    for (size_t done = 0; done < size;) {
        done += must(write(file, content + done, size - done), "write %s", draft);
    }
    must(fsync(file), "write %s", draft);
    close(file);
    must(rename(draft, path), "replace %s", path);
    const int folder = open(parent_of(path), O_RDONLY | O_CLOEXEC);
    must(folder < 0 ? folder : fsync(folder), "save %s", path);
    close(folder);
}

bool call(const char* const words[]) {
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child = 0;
    int status = 0;
    const bool ran =
        posix_spawnp(&child, words[0], &quiet, NULL, (char* const*)words, environ) == 0 &&
        waitpid(child, &status, 0) == child;
    posix_spawn_file_actions_destroy(&quiet);
    return ran && status == 0;
}

int64_t now_in_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return nanoseconds(now.tv_sec, now.tv_nsec);
}
