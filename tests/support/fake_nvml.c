/* A fake libnvidia-ml.so.1. Every call reads the file that FAKE_NVML names, so cards and faults
 * change while it runs. The file has one "key number..." to a line; nvml.py writes it.
 * With -DOLD_DRIVER it lacks the calls that drivers before R510 lack. */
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
typedef intptr_t Handle; /* The card's id plus one. */

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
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

#define CARD ((int)handle - 1)
#define FAIL_IF_TOLD(card, name)       \
    do {                               \
        int code = fault(card, name);  \
        if (code) return code;         \
    } while (0)
#define QUERY(name)                    \
    FAIL_IF_TOLD(CARD, "error");       \
    FAIL_IF_TOLD(CARD, name "_error")

int nvmlInitWithFlags(u32 flags) {
    usleep(1000 * get(HOST, "init_milliseconds"));
    return fault(HOST, "init_error");
}

int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Fake error"; }

int nvmlDeviceGetCount_v2(u32 *count) {
    FAIL_IF_TOLD(HOST, "count_error");
    *count = get(HOST, "count");
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(u32 index, Handle *handle) {
    long long card[3];
    if (!lookup(HOST, "card", index, card)) return INVALID_ARGUMENT;
    FAIL_IF_TOLD(card[0], "error");
    static int awake[MOST_CARDS]; /* Without persistence mode, the first touch wakes the card. */
    if (!awake[card[0]]++) usleep(1000 * get(card[0], "attach_milliseconds"));
    *handle = card[0] + 1;
    return OK;
}

int nvmlDeviceGetUUID(Handle handle, char *uuid, u32 size) {
    QUERY("uuid");
    snprintf(uuid, size, "%sfa4e%04d-0000-0000-0000-000000000000",
             get(CARD, "bare_uuid") ? "" : "GPU-", CARD);
    return OK;
}

int nvmlDeviceGetName(Handle handle, char *name, u32 size) {
    QUERY("name");
    snprintf(name, size, get(CARD, "garbled_name") ? "\xf8\x95\xa0" : "NVIDIA Fake 24G");
    return OK;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, char *info) {
    QUERY("pci");
    snprintf(info + 36, 32, "00000000:%02X:00.0", (int)get(CARD, "bus"));
    return OK;
}

int nvmlDeviceGetMemoryInfo(Handle handle, u64 *memory) {
    QUERY("memory");
    memory[0] = get(CARD, "total");
    memory[2] = get(CARD, "used") + get(CARD, "reserved");
    memory[1] = memory[0] - memory[2];
    return OK;
}

static int processes(Handle handle, const char *kind, u32 *count, u64 *records) {
    QUERY("processes");
    long long values[3];
    u32 found = 0;
    for (; lookup(CARD, kind, found, values); found++)
        if (found < *count) records[3 * found] = values[0], records[3 * found + 1] = values[1];
    int code = found > *count ? INSUFFICIENT_SIZE : OK;
    *count = found;
    static int growths;
    if (records && growths < get(CARD, "list_grows")) return growths++, INSUFFICIENT_SIZE;
    return code;
}

#define PROCESS_LIST(Kind, version)                                                          \
    int nvmlDeviceGet##Kind##RunningProcesses_##version(Handle handle, u32 *n, u64 *records) \
    { return processes(handle, #Kind, n, records); }
PROCESS_LIST(Compute, v2)
PROCESS_LIST(Graphics, v2)
PROCESS_LIST(MPSCompute, v2)

#define ONE_NUMBER(Function, name)             \
    int Function(Handle handle, u32 *value) {  \
        QUERY(name);                           \
        *value = get(CARD, name);              \
        return OK;                             \
    }
ONE_NUMBER(nvmlDeviceGetUtilizationRates, "utilization")
ONE_NUMBER(nvmlDeviceGetComputeMode, "compute_mode")
ONE_NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "pages_pending")
ONE_NUMBER(nvmlDeviceGetMigMode, "mig")

int nvmlDeviceGetDriverModel_v2(Handle handle, u32 *current, u32 *pending) {
    QUERY("model");
    *current = *pending = 0; /* WDDM */
    return get(CARD, "wsl") ? OK : NOT_SUPPORTED;
}

#ifndef OLD_DRIVER
PROCESS_LIST(Compute, v3)
PROCESS_LIST(Graphics, v3)
PROCESS_LIST(MPSCompute, v3)

int nvmlDeviceGetMemoryInfo_v2(Handle handle, u64 *memory) {
    QUERY("memory");
    FAIL_IF_TOLD(CARD, "memory_v2_error");
    memory[1] = get(CARD, "total"), memory[2] = get(CARD, "reserved");
    memory[4] = get(CARD, "used");
    memory[3] = memory[1] - memory[2] - memory[4];
    return OK;
}

int nvmlDeviceGetRemappedRows(Handle handle, u32 *good, u32 *bad, u32 *pending, u32 *failed) {
    QUERY("remap");
    *pending = get(CARD, "remap_pending"), *failed = get(CARD, "remap_failed");
    return OK;
}

int nvmlDeviceGetFieldValues(Handle handle, int count, u32 *field) {
    QUERY("field");
    field[7] = field[0] == 230 ? OK : NOT_SUPPORTED;
    field[8] = get(CARD, "recovery_action");
    return OK;
}
#endif

/* As in the driver, a card's events are seen only from its registration on. */
static u64 registered[MOST_CARDS];
static int delivered[MOST_CARDS];

int nvmlEventSetCreate(intptr_t *set) { return *set = 1, OK; }

int nvmlDeviceGetSupportedEventTypes(Handle handle, u64 *types) {
    QUERY("events");
    return *types = 0x8 | 0x4000, OK;
}

int nvmlDeviceRegisterEvents(Handle handle, u64 types, intptr_t set) {
    QUERY("events");
    long long values[3];
    for (registered[CARD] = types; lookup(CARD, "event", delivered[CARD], values);) delivered[CARD]++;
    return OK;
}

int nvmlEventSetWait_v2(intptr_t set, u64 *event, u32 milliseconds) {
    long long values[3];
    for (int card = 0; card < MOST_CARDS; card++)
        while (registered[card] && lookup(card, "event", delivered[card], values)) {
            delivered[card]++;
            event[0] = card + 1, event[1] = values[0], event[2] = values[1];
            if (registered[card] & values[0]) return OK;
        }
    return TIMEOUT;
}
