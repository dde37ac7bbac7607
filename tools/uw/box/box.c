// `uw box`: the operations on compartments. See docs/compartments.md.
#include "tools/uw/box/commit.h"
#include "tools/uw/box/disk.h"
#include "tools/uw/box/group.h"
#include "tools/uw/box/keeper.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/run.h"
#include "tools/uw/box/view.h"
#include "tools/uw/commands.h"
#include "tools/uw/errors.h"
#include "tools/uw/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: uw box create NAME [OPTIONS]     a copy-on-write view of the system\n"
    "       uw box copy NAME NEW [OPTIONS]   one that starts with NAME's files and settings\n"
    "       uw box configure NAME OPTIONS\n"
    "         --cpu PERCENT, --memory SIZE, --disk SIZE, --tasks N   limits, or none\n"
    "         --address A.B.C.D              or none, for no network\n"
    "         --hide PATH, --unhide PATH     keep a file or folder from it\n"
    "         --service PATH, --no-service PATH   a socket outside that it may reach\n"
    "         --isolation off                leave all to the hypervisor: no view, no namespaces\n"
    "       uw box run NAME [-- COMMAND...]  by default, a shell\n"
    "       uw box start|stop|suspend|resume|delete|show NAME\n"
    "       uw box list\n"
    "       uw box changes NAME [PATH...]    added, modified and deleted files\n"
    "       uw box commit NAME [PATH...]     move those out into the system\n"
    "         --yes, --force                 in spite of warnings; of conflicts too\n"
    "         --trust                        do not mark programs as untrusted\n"
    "         --cancel                       give up a commit that was interrupted\n";

static const char* const STATES[] = {"stopped", "running", "suspended"};

static _Noreturn void misused(const char* problem) {
    failure_status = STATUS_USAGE;
    refuse("%s: see uw box --help", problem);
}

static void need_no_more(char** words) {
    if (words[0] != NULL) {
        misused(text("'%s' is one word too many", words[0]));
    }
}

// Returns the limit on the disk, which is `disk` unless an option changes it.
static uint64_t read_options(struct Settings* settings, uint64_t disk, char** words) {
    failure_status = STATUS_USAGE;
    while (*words != NULL) {
        const char* option = *words++;
        if (strncmp(option, "--", 2) != 0) {
            misused(text("'%s' is no option", option));
        }
        char* value = text("%s", option + 2);
        const char* key = strsep(&value, "=");
        value = value != NULL ? value : *words++;
        if (value == NULL) {
            misused(text("%s needs a value", option));
        }
        if (strcmp(key, "disk") == 0) {
            disk = parse_size(key, value, LEAST_DISK);
        } else if (!set(settings, key, value)) {
            misused(text("there is no option --%s", key));
        }
    }
    failure_status = STATUS_FAILED;
    return disk;
}

static void create(const char* name, char** words) {
    struct Box box = new_box(name);
    const uint64_t disk = read_options(&box.settings, 0, words);
    if (disk != 0) {
        copy_layers(&box, &box, disk);
    }
    save_box(&box);
    load_modules(&box); // So that the first start need not wait for them.
}

static void copy(const char* name, char** words) {
    if (words[0] == NULL) {
        misused("the copy needs a name");
    }
    const struct Box original = open_box(name);
    need_no_commit(&original);
    need_stopped(&original);
    struct Box box = new_box(words[0]);
    const uint32_t address = original.settings.address != 0 ? box.settings.address : 0;
    box.settings = original.settings;
    box.settings.address = address;
    copy_layers(&original, &box, read_options(&box.settings, disk_limit(&original), words + 1));
    save_box(&box);
}

static void configure(const char* name, char** words) {
    if (words[0] == NULL) {
        misused("nothing is to be changed");
    }
    struct Box box = open_box(name);
    need_no_commit(&box);
    struct Settings rest = read_box(name).settings;
    const uint64_t disk = read_options(&box.settings, disk_limit(&box), words);

    // Only the group's limits can change while it runs.
    rest.cpu = box.settings.cpu;
    rest.memory = box.settings.memory;
    rest.tasks = box.settings.tasks;
    if (disk != disk_limit(&box) ||
        strcmp(spell_settings(&rest), spell_settings(&box.settings)) != 0) {
        need_stopped(&box);
    }
    if (disk != disk_limit(&box)) {
        copy_layers(&box, &box, disk);
    }
    save_box(&box);
    if (state_of(&box) != STOPPED) {
        apply_limits(&box);
    }
}

static void run(const char* name, char** words) {
    failure_status = STATUS_NO_BOX;
    run_from_read_only_mount();
    const struct Box box = open_box(name);
    exit(run_in(&box, words + (words[0] != NULL && strcmp(words[0], "--") == 0)));
}

static void start(const struct Box* box) {
    start_box(box, true);
}

static void set_frozen(const struct Box* box, bool frozen) {
    if (state_of(box) == STOPPED) {
        refuse("%s is stopped: start it first", box->name);
    }
    freeze_group(box, frozen);
}

static void suspend(const struct Box* box) {
    set_frozen(box, true);
}

static void resume(const struct Box* box) {
    set_frozen(box, false);
}

static void destroy(const struct Box* box) {
    end_group(box);
    delete_box(box);
}

static const char* state_name(const struct Box* box) {
    return has_part(box, "commit") ? "committing" : STATES[state_of(box)];
}

static void show(const struct Box* box) {
    const uint64_t disk = disk_limit(box);
    printf("state = %s\n%sdisk = %s\n", state_name(box),
           strchr(spell_settings(&box->settings), '\n') + 1,
           disk != 0 ? text("%" PRIu64, disk) : "none");
}

static void list(void) {
    const struct Texts names = box_names();
    for (size_t i = 0; i < names.count; ++i) {
        const struct Box box = read_box(names.items[i]);
        printf("%-24s %-10s %s\n", box.name, state_name(&box), spell_address(box.settings.address));
    }
}

// `cancels` is null if no option is taken.
static struct Commit read_choice(char** words, bool* cancels) {
    struct Commit wanted = {0};
    for (bool has_options = true; *words != NULL; ++words) {
        const char* option = has_options && cancels != NULL ? *words : "";
        if (!has_options || **words != '-') {
            append(&wanted.paths, absolute(*words));
        } else if (strcmp(*words, "--") == 0) {
            has_options = false;
        } else if (strcmp(option, "--yes") == 0 || strcmp(option, "-y") == 0) {
            wanted.accepts_risks = true;
        } else if (strcmp(option, "--force") == 0) {
            wanted.accepts_risks = wanted.overrides_conflicts = true;
        } else if (strcmp(option, "--trust") == 0) {
            wanted.trusts = true;
        } else if (cancels != NULL && strcmp(option, "--cancel") == 0) {
            *cancels = true;
        } else {
            misused(text("there is no option %s", *words));
        }
    }
    return wanted;
}

static void changes(const char* name, char** words) {
    const struct Commit wanted = read_choice(words, NULL);
    const struct Box box = open_box(name);
    show_changes(&box, &wanted.paths);
}

static void commit_or_cancel(const char* name, char** words) {
    bool cancels = false;
    const struct Commit wanted = read_choice(words, &cancels);
    const struct Box box = open_box(name);
    cancels ? cancel_commit(&box) : commit(&box, wanted);
}

// Each has one of the two.
static const struct Operation {
    const char* name;
    void (*with_words)(const char* name, char** words);
    void (*on_box)(const struct Box* box);
} OPERATIONS[] = {
    {"create", create, NULL}, {"copy", copy, NULL},       {"configure", configure, NULL},
    {"run", run, NULL},       {"changes", changes, NULL}, {"commit", commit_or_cancel, NULL},
    {"start", NULL, start},   {"stop", NULL, end_group},  {"suspend", NULL, suspend},
    {"resume", NULL, resume}, {"delete", NULL, destroy},  {"show", NULL, show},
};

static const struct Operation* find_operation(const char* name) {
    for (size_t i = 0; i < sizeof OPERATIONS / sizeof *OPERATIONS; ++i) {
        if (strcmp(name, OPERATIONS[i].name) == 0) {
            return &OPERATIONS[i];
        }
    }
    misused(text("there is no operation '%s'", name));
}

static void need_to_be_root_outside(void) {
    if (geteuid() != 0) {
        refuse("compartments are managed by root: run this as root");
    }
    if (getenv("UW_BOX") != NULL) {
        refuse("this is inside %s: manage compartments from outside", getenv("UW_BOX"));
    }
}

int box_command(int count, char** words) {
    for (int i = 0; i < count && i < 2; ++i) {
        if (is_help(words[i])) {
            fputs(usage, stdout);
            return 0;
        }
    }
    if (count == 0) {
        fputs(usage, stderr);
        return STATUS_USAGE;
    }
    if (strcmp(words[0], "list") == 0) {
        need_no_more(words + 1);
        need_to_be_root_outside();
        list();
        return 0;
    }
    const struct Operation* operation = find_operation(words[0]);
    if (count == 1) {
        misused(text("%s needs the name of a compartment", words[0]));
    }
    need_to_be_root_outside();
    if (operation->with_words != NULL) {
        operation->with_words(words[1], words + 2);
        return 0;
    }
    need_no_more(words + 2);
    if (operation->on_box == start) {
        run_from_read_only_mount();
    }
    const struct Box box = open_box(words[1]);
    operation->on_box(&box);
    return 0;
}

int confine_command(int count, char** words) {
    return count == 0 ? fail("--confine needs a program") : run_untrusted(words);
}
