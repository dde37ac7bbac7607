#include "tools/uw/box/risks.h"

#include "tools/uw/box/paths.h"

#include <elf.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { ANYONE_RUNS = S_IXUSR | S_IXGRP | S_IXOTH };

// Each pattern covers what is below it too. The folder itself counts, since it may be a link.
static const struct {
    const char* risk;
    const char* patterns;
} PLACES[] = {
    {"cron or at runs what is here", "/etc/cron* /etc/anacrontab /var/spool/cron /var/spool/at*"},
    {"systemd units start programs",
     "/etc/systemd /run/systemd */lib/systemd */.config/systemd */share/systemd */tmpfiles.d"},
    {"it starts programs at boot or login",
     "/etc/init.d /etc/rc* /etc/inittab /etc/xinetd* /etc/inetd.conf /etc/update-motd.d "
     "*/autostart */.xinitrc */.xsession* */.xprofile /etc/X11/Xsession*"},
    {"it starts programs on an event",
     "*/udev/rules.d */dbus-1 /etc/apt/apt.conf* /etc/logrotate* /etc/network/if-* "
     "/etc/NetworkManager/dispatcher.d */.git/hooks */.git/config */.gitconfig */binfmt.d"},
    {"shell profiles run at each login",
     "/etc/profile* /etc/bash* /etc/zsh /etc/csh* /etc/environment* /etc/skel */.profile */.bashrc "
     "*/.bash_profile */.bash_login */.bash_logout */.bash_aliases */.zshenv */.zshrc */.zprofile "
     "*/.zlogin */.cshrc */.tcshrc */.login */.config/fish"},
    {"preload lists and library paths put code into every program", "/etc/ld.so.*"},
    {"SSH keys and settings grant logins", "*/.ssh /etc/ssh */.rhosts /etc/hosts.equiv"},
    {"accounts and their rights are set here",
     "/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/sudoers* /etc/doas.conf /etc/pam.* "
     "/etc/security */polkit-1 /etc/nsswitch.conf /etc/ssl/certs"},
    {"the kernel or its settings are here",
     "/boot /efi */lib/modules */modprobe.d */modules-load.d /etc/modules /etc/sysctl.* "
     "*/sysctl.d /etc/fstab"},
};

static const char* risk_of_place(const char* path) {
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; ++i) {
        char* rest = strdupa(PLACES[i].patterns);
        for (const char* pattern = NULL; (pattern = strsep(&rest, " ")) != NULL;) {
            if (fnmatch(pattern, path, FNM_LEADING_DIR) == 0) {
                return PLACES[i].risk;
            }
        }
    }
    return NULL;
}

static bool has_new_owner(const struct Change* change) {
    struct stat inside;
    struct stat outside;
    return lstat(change->source, &inside) == 0 && lstat(change->path, &outside) == 0 &&
           (inside.st_uid != outside.st_uid || inside.st_gid != outside.st_gid);
}

static const char* risk_of_file(const struct Change* change) {
    const mode_t inside = change->inside;
    const mode_t outside = change->outside;
    if (S_ISREG(inside) && (inside & (S_ISUID | S_ISGID)) != 0) {
        return "a setuid or setgid file grants its owner's rights";
    }
    if (lgetxattr(change->source, "security.capability", NULL, 0) >= 0) {
        return "its capabilities grant rights";
    }
    if (S_ISCHR(inside) || S_ISBLK(inside)) {
        return "a device file grants access to the device";
    }
    if (outside == 0) {
        return NULL;
    }
    if (S_ISLNK(inside)) {
        return "a link would lead elsewhere from here";
    }
    if (S_ISREG(outside) && (outside & ANYONE_RUNS) != 0) {
        return "it replaces a program";
    }
    const bool is_opened = (inside & ~outside & (S_IRWXG | S_IRWXO) & ~ANYONE_RUNS) != 0;
    return is_opened || has_new_owner(change) ? "others gain access to it" : NULL;
}

const char* risk_of(const struct Change* change) {
    const char* risk = change->inside != 0 ? risk_of_file(change) : NULL;
    const char* of_place = risk_of_place(change->path);
    return risk != NULL && of_place != NULL ? text("%s; %s", of_place, risk)
           : risk != NULL                   ? risk
                                            : of_place;
}

bool is_program(const struct Change* change) {
    if (!S_ISREG(change->inside)) {
        return false;
    }
    char start[SELFMAG] = "";
    const int file = open_exactly(AT_FDCWD, change->source, O_RDONLY | O_NONBLOCK);
    const bool has_start = read(file, start, sizeof start) >= 0;
    close(file);
    return (change->inside & ANYONE_RUNS) != 0 || !has_start ||
           memcmp(start, ELFMAG, SELFMAG) == 0 || memcmp(start, "#!", strlen("#!")) == 0;
}
