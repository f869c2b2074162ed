/* A fake libcuda.so.1, with the cards of the fake NVML. A key such as "cuInit" holds the error of
 * that call, for the host or for one card. */
#include "fake_driver.h"

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_CONTEXT = 201 };
static int card = HOST, has_context;

#define CALL                                  \
    if (card == HOST) return NOT_INITIALIZED; \
    FAIL_IF_TOLD(HOST, __func__);             \
    FAIL_IF_TOLD(card, __func__)
#define CALL_IN_CONTEXT \
    CALL;               \
    if (!has_context) return INVALID_CONTEXT

int cuDriverGetVersion(int *version) { return *version = 13000, OK; }

int cuInit(u32 flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    if (sscanf(visible, "%*[GPUMI]-fa4e%4d", &card) != 1 && sscanf(visible, "%d", &card) != 1)
        return NO_DEVICE;
    CALL;
    return get(card, "total") ? OK : NO_DEVICE;
}

int cuDeviceGet(int *device, int ordinal) { CALL; return *device = ordinal, OK; }

static int uuid_of(int id, unsigned char *uuid) {
    memset(uuid, 0, 16);
    uuid[0] = 0xfa, uuid[1] = 0x4e, uuid[3] = id / 10 * 16 + id % 10;
    return OK;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) { CALL; return uuid_of(card, uuid); }

/* For a MIG instance, the older call gives its card's UUID. */
int cuDeviceGetUuid(unsigned char *uuid, int device) {
    CALL;
    return uuid_of(get(card, "slices") ? get(card, "parent") : card, uuid);
}

int cuDeviceGetCount(int *count) { CALL; return *count = 1, OK; }

int cuDevicePrimaryCtxRetain(void **context, int device) { CALL; return *context = &card, OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { CALL; return OK; }
int cuCtxSetCurrent(void *context) { CALL; return has_context = context == &card, OK; }
int cuCtxSynchronize(void) { CALL_IN_CONTEXT; return OK; }

/* Real addresses, so that one which was cut to 32 bits crashes. */
int cuMemAlloc_v2(u64 *memory, size_t size) { CALL_IN_CONTEXT; return *memory = (u64)malloc(size), OK; }
int cuMemFree_v2(u64 memory) { CALL_IN_CONTEXT; return free((void *)memory), OK; }

int cuMemsetD32_v2(u64 memory, u32 value, size_t words) {
    CALL_IN_CONTEXT;
    for (size_t word = 0; word < words; word++) ((u32 *)memory)[word] = value;
    ((u32 *)memory)[words / 2] ^= get(card, "flipped_bits");
    return OK;
}

int cuMemcpyDtoH_v2(void *host, u64 memory, size_t size) {
    CALL_IN_CONTEXT;
    return memcpy(host, (void *)memory, size), OK;
}
