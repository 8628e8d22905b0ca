// The first process of the Linux that ci/bochs boots. It runs /command with a shell, prints the status on the serial
// console and ends Bochs.
#include <stdio.h>
#include <stdlib.h>
#include <sys/io.h>
#include <sys/mount.h>
#include <termios.h>
#include <unistd.h>

// Bochs ends when the word "Shutdown" is written to this port.
enum { SHUTDOWN_PORT = 0x8900 };

int main(void) {
    int failed = mount("proc", "/proc", "proc", 0, NULL) || mount("dev", "/dev", "devtmpfs", 0, NULL);
    puts("== guest started");
    fflush(stdout);
    printf("\n== guest %s\n", failed || system(". /command") ? "failed" : "passed");
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    ioperm(SHUTDOWN_PORT, 1, 1);
    for (const char *letter = "Shutdown"; *letter; letter++) outb(*letter, SHUTDOWN_PORT);
}
