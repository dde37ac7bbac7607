#include "tools/uw/box/system.h"

#include "tools/uw/array.h"
#include "tools/uw/box/paths.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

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
