// A library to preload. It makes a process read its cgroup and its mounts from files in the folder $PRETEND_PROC.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int open64(const char *path, int flags, int mode) {
    int (*real)(const char *, int, int) = dlsym(RTLD_NEXT, "open64");
    const char *name = strrchr(path, '/');
    if (strncmp(path, "/proc/", 6) || (strcmp(name, "/cgroup") && strcmp(name, "/mountinfo"))) {
        return real(path, flags, mode);
    }
    char pretend[4096];
    snprintf(pretend, sizeof pretend, "%s%s", getenv("PRETEND_PROC"), name);
    return real(pretend, flags, mode);
}
