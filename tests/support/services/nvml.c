/* A stand-in libnvidia-ml.so.1. It touches no device.
 *
 * $NVML_STAND_IN names a folder with one small file for each value, so that state outlives a process and a test
 * can change it at any time: `count`, `order` (index to GPU), and GPU/limit, GPU/fault and so on. Every write that
 * lands is appended to `writes`. Without the folder it answers that the driver is not loaded.
 * -DOLD leaves out UpdateProfiles_v1, and -DBARE every call that the driver can do without. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID = 2, UNSUPPORTED, DENIED, NOT_FOUND = 6, NOT_LOADED = 9, LOST = 15, VERSION = 25, UNKNOWN = 999 };
typedef intptr_t Gpu; /* From 1, so that no handle is null; 0 is the machine. */
#define TRY(call) do { int code = (call); if (code) return code; } while (0)

static char *path(char *out, Gpu gpu, const char *name) {
    const char *root = getenv("NVML_STAND_IN");
    if (gpu) snprintf(out, 4096, "%s/%d/%s", root, (int)gpu - 1, name);
    else snprintf(out, 4096, "%s/%s", root, name);
    return out;
}

static int text(Gpu gpu, const char *name, char *out, unsigned size) {
    char file[4096];
    FILE *in = fopen(path(file, gpu, name), "r");
    out[in ? fread(out, 1, size - 1, in) : 0] = 0;
    if (in) fclose(in);
    return in ? OK : UNSUPPORTED;
}

static int number(Gpu gpu, const char *name, unsigned *out) {
    char value[32];
    TRY(text(gpu, name, value, sizeof value));
    *out = strtoul(value, NULL, 10);
    return OK;
}

static int faulty(Gpu gpu, const char *fault) {
    char value[32];
    return !text(gpu, "fault", value, sizeof value) && !strcmp(value, fault);
}

static void append(const char *name, long first, const char *word, unsigned last) {
    char file[4096];
    FILE *out = fopen(path(file, 0, name), "a");
    fprintf(out, "%ld %s %u\n", first, word, last);
    fclose(out);
}

/* It goes on when the fault is lifted, as a real call might, if its process is still there. */
static void hang(Gpu gpu, const char *fault) {
    if (faulty(gpu, fault)) append("hung", getpid(), fault, gpu);
    while (faulty(gpu, fault)) usleep(10000);
}

static int reach(Gpu gpu) {
    hang(gpu, "hang");
    if (faulty(gpu, "crash")) raise(SIGKILL);
    return faulty(gpu, "lost") ? LOST : OK;
}

static int get(Gpu gpu, const char *name, unsigned *out) {
    TRY(reach(gpu));
    hang(gpu, "hang-read");
    return number(gpu, name, out);
}

static int set(Gpu gpu, const char *name, unsigned value) {
    char draft[4096], file[4096];
    TRY(reach(gpu));
    hang(gpu, "hang-write");
    if (faulty(gpu, "no-permission")) return DENIED;
    if (faulty(gpu, "write-fails")) return UNKNOWN;
    if (faulty(gpu, "write-ignored")) return OK;
    FILE *out = fopen(path(draft, gpu, "draft"), "w");
    fprintf(out, "%u", value);
    fclose(out);
    rename(draft, path(file, gpu, name));
    append("writes", gpu - 1, name, value);
    hang(gpu, "hang-after-write");
    return faulty(gpu, "write-lands-but-fails") ? UNKNOWN : OK;
}

int nvmlInitWithFlags(unsigned flags) {
    unsigned count;
    if (!getenv("NVML_STAND_IN") || number(0, "count", &count) || faulty(0, "no-driver")) return NOT_LOADED;
    hang(0, "hang");
    return OK;
}

int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return number(0, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) {
    char order[1024], *next = order;
    unsigned count;
    TRY(number(0, "count", &count));
    if (index >= count) return INVALID;
    text(0, "order", order, sizeof order);
    for (unsigned place = 0; place <= index; place++) *gpu = strtol(next, &next, 10) + 1;
    return reach(*gpu);
}

int nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned size) { TRY(reach(gpu)); return text(gpu, "uuid", out, size); }
int nvmlDeviceGetPowerManagementLimit(Gpu gpu, unsigned *out) { return get(gpu, "limit", out); }

int nvmlDeviceSetPowerManagementLimit(Gpu gpu, unsigned limit) {
    unsigned low, high;
    TRY(number(gpu, "minimum", &low));
    TRY(number(gpu, "maximum", &high));
    return limit < low || limit > high ? INVALID : set(gpu, "limit", limit);
}

#ifndef BARE
int nvmlDeviceGetName(Gpu gpu, char *out, unsigned size) { TRY(reach(gpu)); return text(gpu, "name", out, size); }
int nvmlDeviceGetPowerManagementDefaultLimit(Gpu gpu, unsigned *out) { return get(gpu, "default", out); }
int nvmlDeviceGetPowerUsage(Gpu gpu, unsigned *out) { return get(gpu, "draw", out); }
int nvmlDeviceGetPersistenceMode(Gpu gpu, unsigned *out) { return get(gpu, "persistence", out); }

int nvmlDeviceGetPowerManagementLimitConstraints(Gpu gpu, unsigned *low, unsigned *high) {
    TRY(get(gpu, "minimum", low));
    return get(gpu, "maximum", high);
}

int nvmlDeviceGetEnforcedPowerLimit(Gpu gpu, unsigned *out) {
    unsigned ceiling;
    TRY(get(gpu, "limit", out));
    if (!number(gpu, "ceiling", &ceiling) && ceiling < *out) *out = ceiling;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu *gpu) {
    char found[96];
    unsigned count;
    TRY(number(0, "count", &count));
    for (*gpu = 1; *gpu <= count; ++*gpu)
        if (!text(*gpu, "uuid", found, sizeof found) && !strcmp(found, uuid)) return reach(*gpu);
    return NOT_FOUND;
}

typedef struct { unsigned version, supported[8], requested[8], enforced[8]; } Current;
typedef struct { unsigned version, mask[8]; } Requested;
typedef struct { unsigned operation, mask[8]; } Update;
enum { CLEAR, ADD, OVERWRITE };

int nvmlDeviceWorkloadPowerProfileGetCurrentProfiles(Gpu gpu, Current *out) {
    if (out->version != (1 << 24 | sizeof *out)) return VERSION;
    TRY(get(gpu, "supported", out->supported));
    TRY(get(gpu, "profiles", out->requested));
    out->enforced[0] = out->requested[0] & -out->requested[0]; /* Of profiles that conflict, one wins. */
    return OK;
}

static int change(Gpu gpu, unsigned operation, unsigned mask) {
    unsigned supported, now;
    TRY(number(gpu, "supported", &supported));
    TRY(number(gpu, "profiles", &now));
    if (!mask || mask & ~supported) return INVALID;
    return set(gpu, "profiles", operation == CLEAR ? now & ~mask : operation == ADD ? now | mask : mask);
}

int nvmlDeviceWorkloadPowerProfileSetRequestedProfiles(Gpu gpu, Requested *in) {
    return in->version == (1 << 24 | sizeof *in) ? change(gpu, ADD, in->mask[0]) : VERSION;
}

int nvmlDeviceWorkloadPowerProfileClearRequestedProfiles(Gpu gpu, Requested *in) {
    return in->version == (1 << 24 | sizeof *in) ? change(gpu, CLEAR, in->mask[0]) : VERSION;
}

#ifndef OLD
int nvmlDeviceWorkloadPowerProfileUpdateProfiles_v1(Gpu gpu, Update *in) {
    return change(gpu, in->operation, in->mask[0]);
}
#endif
#endif
