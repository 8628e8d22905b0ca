// Preloaded into `ggml-host install`. Of the calls that modify the disk, call number $STEP fails as $TROUBLE says:
//   full     it fails with ENOSPC, and so does every later call that needs space
//   NUMBER   the process gets that signal, as from Ctrl-C
// When that call is reached, "trouble" is printed to standard error.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int steps;

__attribute__((constructor)) static void start(void) {
    // Do not inject faults into the command's child processes.
    unsetenv("LD_PRELOAD");
    // A shell starts background jobs with SIGINT ignored, and the command leaves an ignored signal alone.
    signal(SIGINT, SIG_DFL);
}

static bool fails(bool needs_space) {
    const int step = atoi(getenv("STEP")), signal = atoi(getenv("TROUBLE"));
    if (++steps == step) fputs("trouble\n", stderr);
    if (steps == step && signal) raise(signal);
    if (signal || steps < step || (steps > step && !needs_space)) return false;
    errno = ENOSPC;
    return true;
}

int fsync(int file) { return fails(true) ? -1 : NEXT(fsync)(file); }

int rename(const char *from, const char *to) { return fails(false) ? -1 : NEXT(rename)(from, to); }

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return fails(true) ? -1 : NEXT(linkat)(from_folder, from, to_folder, to, flags);
}
