// filtered-report [OPTIONS]: `uw report` in a guest whose tools lie. It leaves out each process
// whose name starts with "hidden".
#include "tools/uw/commands.h"
#include "tools/uw/list.h"

#include <string.h>

static const char PREFIX[] = "hidden";

struct List __real_list_processes(void);

struct List __wrap_list_processes(void) {
    const struct List all = __real_list_processes();
    struct List shown = {all.processes, 0};
    for (size_t i = 0; i < all.count; ++i) {
        if (strncmp(all.processes[i].name, PREFIX, strlen(PREFIX)) != 0) {
            shown.processes[shown.count++] = all.processes[i];
        }
    }
    return shown;
}

int main(int argc, char** argv) {
    return report_command(argc - 1, argv + 1);
}
