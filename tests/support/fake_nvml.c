/* A fake libnvidia-ml.so.1. With -DOLD_DRIVER it lacks the calls that drivers before R510 lack. */
#include "fake_driver.h"

typedef intptr_t Handle; /* The card's id plus one. A MIG instance has an id too, and "slices". */

#define CARD ((int)handle - 1)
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
             get(CARD, "bare_uuid") ? "" : get(CARD, "slices") ? "MIG-" : "GPU-", CARD);
    return OK;
}

int nvmlDeviceGetName(Handle handle, char *name, u32 size) {
    QUERY("name");
    const char *usual = get(CARD, "other_model") ? "NVIDIA Other 24G" : "NVIDIA Fake 24G";
    snprintf(name, size, "%s", get(CARD, "garbled_name") ? "\xf8\x95\xa0" : usual);
    if (get(CARD, "slices"))
        snprintf(name, size, "%s MIG %lldg.%lldgb", usual, get(CARD, "slices"),
                 (get(CARD, "total") >> 30) + 1);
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
ONE_NUMBER(nvmlDeviceGetGpuInstanceId, "gpu_instance")

/* It counts slots, and not instances. */
int nvmlDeviceGetMaxMigDeviceCount(Handle handle, u32 *count) {
    QUERY("slots");
    return *count = get(CARD, "mig") ? 7 : 0, OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, u32 slot, Handle *instance) {
    QUERY("instance");
    long long values[3];
    for (int nth = 0; lookup(CARD, "instance", nth, values); nth++)
        if (values[0] == slot) return *instance = values[1] + 1, OK;
    return slot < 7 ? NOT_FOUND : INVALID_ARGUMENT;
}

int nvmlDeviceGetDriverModel_v2(Handle handle, u32 *current, u32 *pending) {
    QUERY("model");
    *current = *pending = 0; /* WDDM */
    return get(CARD, "wsl") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEnergyConsumption(Handle handle, u64 *millijoules) {
    QUERY("energy");
    return (*millijoules = get(CARD, "energy")) ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetTopologyCommonAncestor(Handle handle, Handle other, u32 *level) {
    QUERY("topology");
    return *level = get(CARD, "node") == get((int)other - 1, "node") ? 40 : 50, OK;
}

/* A card has at most one link, to the card whose bus is its "nvlink". */
int nvmlDeviceGetNvLinkState(Handle handle, u32 link, u32 *is_active) {
    QUERY("nvlink");
    return *is_active = 1, !link && get(CARD, "nvlink") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle handle, u32 link, char *info) {
    snprintf(info + 36, 32, "00000000:%02X:00.0", (int)get(CARD, "nvlink"));
    return OK;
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

int nvmlDeviceGetNumaNodeId(Handle handle, u32 *node) {
    QUERY("numa");
    return (*node = get(CARD, "numa_node")) ? OK : NOT_SUPPORTED;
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
