/* What the fake libraries share. Every call reads the file that FAKE_NVML names, so cards and faults
 * change while it runs. The file has one "key number..." to a line; nvml.py writes it. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

typedef unsigned int u32;
typedef unsigned long long u64;

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { HANG = -1, CRASH = -2, HANG_UNKILLABLY = -3, HOST = -1, MOST_CARDS = 64 };

/* The numbers on the nth line with this key. Returns how many it read. */
static int lookup(int card, const char *name, int nth, long long values[3]) {
    char key[64], line[256];
    int length = card == HOST ? snprintf(key, sizeof key, "%s ", name)
                              : snprintf(key, sizeof key, "%d.%s ", card, name);
    int found = 0;
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    while (file && !found && fgets(line, sizeof line, file))
        if (!strncmp(line, key, length) && nth-- == 0)
            found = sscanf(line + length, "%lld %lld %lld", values, values + 1, values + 2);
    if (file) fclose(file);
    return found;
}

static long long get(int card, const char *name) {
    long long values[3];
    return lookup(card, name, 0, values) ? values[0] : 0;
}

/* A traced process that is killed cannot be reaped until its tracer lets go, which is as near as
 * user space gets to a process stuck in the driver. */
static void become_unkillable(int card, const char *name) {
    pid_t victim = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork()) return;
    prctl(PR_SET_NAME, "fake-tracer");
    for (int descriptor = 0; descriptor < 64; descriptor++) close(descriptor);
    ptrace(PTRACE_SEIZE, victim, 0, 0);
    while (get(card, name) == HANG_UNKILLABLY) usleep(20000);
    _exit(0);
}

static int fault(int card, const char *name) {
    long long code = get(card, name);
    if (code == CRASH) raise(SIGSEGV);
    if (code == HANG_UNKILLABLY) become_unkillable(card, name);
    while (code < 0) usleep(20000), code = get(card, name);
    return code;
}

#define FAIL_IF_TOLD(card, name)       \
    do {                               \
        int code = fault(card, name);  \
        if (code) return code;         \
    } while (0)
