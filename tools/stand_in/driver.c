/* A stand-in for NVIDIA's driver: enough of NVML for pynvml, and enough of libcuda for a framework
 * to list a GPU. No kernel can run on it. It answers from the file `state` in its own folder:
 *
 *   driver 550.120 12040 0      version, newest CUDA, and what nvmlInit returns (-1 hangs)
 *   gpu 8 6 12884901888 00000000:01:00.0 GPU-1234 0 -1 NVIDIA GeForce RTX 3060
 *                               capability, bytes, bus id, UUID, error on opening, ECC errors, name
 *   value celsius 41            a reading of the GPU above; one that is left out is not supported
 *   text serial 0324718012345   likewise its serial, part_number or vbios
 *   process C+G 4321 1048576    a process on it: kind, id and bytes (-1 for not available)
 *
 * These values set how a GPU behaves:
 *
 *   persistence_mode 0          with no process on it, it is stopped: attaching starts it, which
 *                               takes start_ms, and its volatile ECC counts are back at 0
 *   start_ms 2000               (-1 hangs)
 *   field_error 16              what its live fields return; its name, UUID and address still come
 *   unified_memory 1            it has no memory figure
 *   mig_instances 2             MIG is on: it has that many instances, and no utilisation
 *   serial_error 999            what asking for its serial returns
 *   remapped_rows, retired_pages    how many, all for uncorrectable errors
 *   compute_mode, recovery_action, row_remap_failed, lifetime_ecc_errors    as NVML numbers them
 *
 * If there is a file `wakings`, NVML adds to it the bus id of each GPU that it attaches to. It adds
 * to `starts` each that it has to start.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

enum { NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, MAX_GPUS = 16, MAX_VALUES = 32, MAX_PROCESSES = 256 };

typedef struct {
    int major, minor, error, attached;
    unsigned long long bytes;
    long long ecc_errors;
    char bus[32], uuid[64], name[96], serial[30], part_number[80], vbios[32];
    int value_count, process_count;
    struct { char name[32]; long long value; } values[MAX_VALUES];
    struct { char kind[4]; unsigned pid; long long bytes; } processes[MAX_PROCESSES];
} Gpu;

static Gpu gpus[MAX_GPUS];
static int count, cuda, init_result;
static char version[32];

static FILE *open_beside(const char *name, const char *mode) {
    char path[4096];
#ifdef _WIN32
    extern IMAGE_DOS_HEADER __ImageBase;
    GetModuleFileNameA((HMODULE)&__ImageBase, path, sizeof path);
    strcpy(strrchr(path, '\\') + 1, name);
#else
    Dl_info self;
    dladdr((void *)open_beside, &self);
    strcpy(strrchr(strcpy(path, self.dli_fname), '/') + 1, name);
#endif
    return fopen(path, mode);
}

__attribute__((constructor)) static void read_state(void) {
    char line[512];
    FILE *state = open_beside("state", "r");
    while (state && count < MAX_GPUS && fgets(line, sizeof line, state)) {
        Gpu *gpu = &gpus[count];
        sscanf(line, "driver %31s %d %d", version, &cuda, &init_result);
        count += 8 == sscanf(line, "gpu %d %d %llu %31s %63s %d %lld %95[^\n]", &gpu->major,
                             &gpu->minor, &gpu->bytes, gpu->bus, gpu->uuid, &gpu->error,
                             &gpu->ecc_errors, gpu->name);
        if (!count) continue;
        gpu = &gpus[count - 1];
        sscanf(line, "text serial %29[^\n]", gpu->serial);
        sscanf(line, "text part_number %79[^\n]", gpu->part_number);
        sscanf(line, "text vbios %31[^\n]", gpu->vbios);
        int v = gpu->value_count, p = gpu->process_count;
        if (v < MAX_VALUES)
            gpu->value_count += 2 == sscanf(line, "value %31s %lld", gpu->values[v].name,
                                            &gpu->values[v].value);
        if (p < MAX_PROCESSES)
            gpu->process_count += 3 == sscanf(line, "process %3s %u %lld", gpu->processes[p].kind,
                                              &gpu->processes[p].pid, &gpu->processes[p].bytes);
    }
    if (state) fclose(state);
}

static int copy(char *to, unsigned size, const char *text) { return snprintf(to, size, "%s", text) < 0; }

#ifdef NVML

typedef struct {
    char legacy_bus[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type, error;
    unsigned long long value;
} FieldValue;

enum { NO_ATTACH = 2, NOT_FOUND = 6, RECOVERY_ACTION = 230, MIG_SLOTS = 7 };

static long long setting(Gpu *gpu, const char *name, long long otherwise) {
    for (int i = 0; i < gpu->value_count; i++)
        if (!strcmp(gpu->values[i].name, name)) return gpu->values[i].value;
    return otherwise;
}

static int is_stopped(Gpu *gpu) { return !setting(gpu, "persistence_mode", 1) && !gpu->process_count; }

static void note(const char *name, Gpu *gpu) {
    FILE *log = open_beside(name, "r+");
    if (log) fseek(log, 0, SEEK_END), fprintf(log, "%s\n", gpu->bus), fclose(log);
}

static int attach(Gpu *gpu) {
    if (gpu->attached++) return gpu->error;
    note("wakings", gpu);
    if (!is_stopped(gpu)) return gpu->error;
    note("starts", gpu);
    long long ms = setting(gpu, "start_ms", 0);
    while (ms < 0) sleep(60);
    sleep(ms / 1000), usleep(ms % 1000 * 1000);
    return gpu->error;
}

static int value_of(Gpu *gpu, const char *name, unsigned long long *to) {
    int error = setting(gpu, "field_error", 0);
    long long value = setting(gpu, name, -1);
    if (error || value < 0) return error ? error : NOT_SUPPORTED;
    return *to = value, 0;
}

static int small_value_of(Gpu *gpu, const char *name, unsigned *to) {
    unsigned long long value = 0;
    int error = value_of(gpu, name, &value);
    return *to = value, error;
}

int nvmlInitWithFlags(unsigned flags) {
    while (init_result < 0) sleep(60);
    for (int i = 0; i < count && !init_result && !(flags & NO_ATTACH); i++) attach(&gpus[i]);
    return init_result;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return "the stand-in's error"; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return copy(to, size, version); }
int nvmlSystemGetCudaDriverVersion_v2(int *to) { *to = cuda; return 0; }
int nvmlDeviceGetCount_v2(unsigned *to) { *to = count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **to) { *to = &gpus[index]; return attach(*to); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, Gpu **to) {
    for (*to = gpus; *to < gpus + count; ++*to)
        if (!strcasecmp(strchr(bus, ':'), strchr((*to)->bus, ':'))) return attach(*to);
    return *to = gpus, NOT_FOUND;
}
int nvmlDeviceGetName(Gpu *gpu, char *to, unsigned size) { return copy(to, size, gpu->name); }
int nvmlDeviceGetUUID(Gpu *gpu, char *to, unsigned size) { return copy(to, size, gpu->uuid); }
int nvmlDeviceGetPciInfo_v3(Gpu *gpu, PciInfo *to) { return copy(to->bus_id, sizeof to->bus_id, gpu->bus); }
int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
    *major = gpu->major, *minor = gpu->minor;
    return 0;
}
int nvmlDeviceGetMemoryInfo(Gpu *gpu, unsigned long long to[3]) {
    if (setting(gpu, "unified_memory", 0)) return NOT_SUPPORTED;
    int error = value_of(gpu, "memory_used", &to[2]);
    if (error == NOT_SUPPORTED) to[2] = 0;
    else if (error) return error;
    to[0] = gpu->bytes, to[1] = to[0] - to[2];
    return 0;
}
int nvmlDeviceGetTotalEccErrors(Gpu *gpu, int kind, int counter, unsigned long long *to) {
    if (counter) return value_of(gpu, kind ? "lifetime_ecc_errors" : "", to);
    *to = gpu->ecc_errors;
    int error = kind ? (gpu->ecc_errors < 0 ? NOT_SUPPORTED : 0) : value_of(gpu, "corrected_ecc_errors", to);
    if (is_stopped(gpu)) *to = 0;
    return error;
}
int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned *to) {
    return small_value_of(gpu, setting(gpu, "mig_instances", -1) < 0 ? "percent" : "", to);
}
int nvmlDeviceGetTemperature(Gpu *gpu, int sensor, unsigned *to) { return small_value_of(gpu, "celsius", to); }
int nvmlDeviceGetClockInfo(Gpu *gpu, int clock, unsigned *to) {
    return small_value_of(gpu, clock == 0 ? "graphics_mhz" : clock == 2 ? "memory_mhz" : "", to);
}
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, unsigned long long *to) {
    return value_of(gpu, "throttle_reasons", to);
}
int nvmlDeviceGetDriverModel(Gpu *gpu, unsigned *now, unsigned *pending) {
    return small_value_of(gpu, "driver_model", now);
}

static int text_of(int error, const char *text, char *to, unsigned size) {
    if (error || !*text) return error ? error : NOT_SUPPORTED;
    return strlen(text) < size ? copy(to, size, text) : INSUFFICIENT_SIZE;
}
int nvmlDeviceGetSerial(Gpu *gpu, char *to, unsigned size) {
    return text_of(setting(gpu, "serial_error", 0), gpu->serial, to, size);
}
int nvmlDeviceGetBoardPartNumber(Gpu *gpu, char *to, unsigned size) { return text_of(0, gpu->part_number, to, size); }
int nvmlDeviceGetVbiosVersion(Gpu *gpu, char *to, unsigned size) { return text_of(0, gpu->vbios, to, size); }
/* Cause 1 is a double-bit error. A call with too little room learns how much is needed. */
int nvmlDeviceGetRetiredPages(Gpu *gpu, int cause, unsigned *room, unsigned long long *addresses) {
    unsigned capacity = *room;
    int error = small_value_of(gpu, "retired_pages", room);
    if (cause != 1) *room = 0;
    if (error || *room > capacity) return error ? error : INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *room; i++) addresses[i] = i + 1;
    return 0;
}

#define READS(call, name) int call(Gpu *gpu, unsigned *to) { return small_value_of(gpu, name, to); }
READS(nvmlDeviceGetPersistenceMode, "persistence_mode")
READS(nvmlDeviceGetComputeMode, "compute_mode")
READS(nvmlDeviceGetPowerUsage, "milliwatts")
READS(nvmlDeviceGetEnforcedPowerLimit, "limit_milliwatts")
READS(nvmlDeviceGetFanSpeed, "fan_percent")
READS(nvmlDeviceGetCurrPcieLinkGeneration, "pcie_generation")
READS(nvmlDeviceGetCurrPcieLinkWidth, "pcie_width")
READS(nvmlDeviceGetMaxPcieLinkGeneration, "pcie_max_generation")
READS(nvmlDeviceGetMaxPcieLinkWidth, "pcie_max_width")

/* A record is an id and a size, in two 64-bit words. The later calls' records have a third. */
static int list(Gpu *gpu, char kind, int words, unsigned *room, unsigned long long *to) {
    unsigned found = 0, capacity = *room;
    for (int i = 0; i < gpu->process_count; i++) {
        if (!strchr(gpu->processes[i].kind, kind) || found++ >= capacity) continue;
        to[0] = gpu->processes[i].pid, to[1] = gpu->processes[i].bytes, to += words;
    }
    *room = found;
    return found > capacity ? INSUFFICIENT_SIZE : 0;
}
#define LISTS(call, kind, words) \
    int call(Gpu *gpu, unsigned *room, void *to) { return list(gpu, kind, words, room, to); }
LISTS(nvmlDeviceGetComputeRunningProcesses, 'C', 2)
LISTS(nvmlDeviceGetGraphicsRunningProcesses, 'G', 2)
#if NVML > 1
LISTS(nvmlDeviceGetComputeRunningProcesses_v2, 'C', 3)
LISTS(nvmlDeviceGetGraphicsRunningProcesses_v2, 'G', 3)

int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *now, unsigned *pending) {
    int error = small_value_of(gpu, "mig_instances", now);
    return *now = *pending = 1, error;
}
int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *to) { return *to = MIG_SLOTS, 0; }
/* Instances need not fill the first slots. */
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **to) {
    return *to = gpu, index < MIG_SLOTS - setting(gpu, "mig_instances", 0) ? NOT_FOUND : 0;
}
int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *pending = *failed = 0;
    if (!small_value_of(gpu, "remapped_rows", uncorrected)) return *failed = setting(gpu, "row_remap_failed", 0), 0;
    return small_value_of(gpu, "row_remap_failed", failed);
}
/* The call succeeds, and each field has a result of its own. */
int nvmlDeviceGetFieldValues(Gpu *gpu, int wanted, FieldValue *fields) {
    for (FieldValue *field = fields; field < fields + wanted; field++) {
        long long value = field->id == RECOVERY_ACTION ? setting(gpu, "recovery_action", -1) : -1;
        field->type = 1, field->value = value, field->error = value < 0 ? NOT_SUPPORTED : 0;
    }
    return 0;
}
#endif

#else

enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500, UNSUPPORTED = 801 };

int cuInit(unsigned flags) { return count && !init_result ? 0 : NO_DEVICE; }
int cuDriverGetVersion(int *to) { *to = cuda; return 0; }
int cuDeviceGetCount(int *to) { *to = count; return 0; }
int cuDeviceGet(int *to, int index) { *to = index; return 0; }
int cuDeviceGetName(char *to, int size, int index) { return copy(to, size, gpus[index].name); }
int cuDeviceGetPCIBusId(char *to, int size, int index) { return copy(to, size, gpus[index].bus + 4); }
int cuDeviceTotalMem_v2(size_t *to, int index) { *to = gpus[index].bytes; return 0; }
int cuDeviceGetAttribute(int *to, int attribute, int index) {
    *to = attribute == CAPABILITY_MAJOR ? gpus[index].major
        : attribute == CAPABILITY_MINOR ? gpus[index].minor
        : attribute == MULTIPROCESSORS  ? 28 : 1024;
    return 0;
}

int cuDeviceComputeCapability(int *major, int *minor, int index) {
    *major = gpus[index].major, *minor = gpus[index].minor;
    return 0;
}

/* XLA makes a context, streams and events before it lists a GPU. No memory is ever handed out. */
static __thread void *current;

int cuDevicePrimaryCtxRetain(void **to, int index) { *to = &gpus[index]; return 0; }
int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *active) { return *flags = *active = 0; }
int cuCtxSetCurrent(void *context) { current = context; return 0; }
int cuCtxGetCurrent(void **to) { *to = current; return 0; }
int cuCtxGetDevice(int *to) { *to = current ? (Gpu *)current - gpus : 0; return 0; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }
int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = *total = gpus->bytes; return 0; }
int cuDeviceCanAccessPeer(int *to, int index, int peer) { return *to = 0; }
int cuMemGetAllocationGranularity(size_t *to) { *to = 2 << 20; return 0; }
int cuMemAlloc_v2(void **to, size_t bytes) { return OUT_OF_MEMORY; }
/* cuDNN 8.6 looks this up as it loads, and takes a failure for its own. */
int cuModuleGetGlobal_v2(void) { return NOT_FOUND; }
int cuGetErrorName(int error, const char **to) { *to = "CUDA_ERROR_STAND_IN"; return 0; }
int cuGetErrorString(int error, const char **to) { *to = "the stand-in's error"; return 0; }

#define MAKES_HANDLE(name) int name(void **to) { *to = malloc(1); return 0; }
MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuStreamCreateWithPriority)
MAKES_HANDLE(cuEventCreate)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuDevicePrimaryCtxSetFlags)
SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuDeviceGetProperties)

/* TensorFlow 1.13 binds all of these as it is imported. */
#define REFUSES(name) int name(void) { return UNSUPPORTED; }
REFUSES(cuCtxEnablePeerAccess) REFUSES(cuCtxGetSharedMemConfig) REFUSES(cuCtxSetSharedMemConfig)
REFUSES(cuDevicePrimaryCtxRelease) REFUSES(cuEventElapsedTime) REFUSES(cuEventQuery)
REFUSES(cuFuncGetAttribute) REFUSES(cuFuncSetCacheConfig) REFUSES(cuLaunchKernel)
REFUSES(cuMemAllocManaged) REFUSES(cuMemFreeHost) REFUSES(cuMemGetAddressRange_v2)
REFUSES(cuMemHostAlloc) REFUSES(cuMemHostRegister_v2) REFUSES(cuMemHostUnregister)
REFUSES(cuMemcpyDtoDAsync_v2) REFUSES(cuMemcpyDtoD_v2) REFUSES(cuMemcpyDtoHAsync_v2)
REFUSES(cuMemcpyDtoH_v2) REFUSES(cuMemcpyHtoDAsync_v2) REFUSES(cuMemcpyHtoD_v2)
REFUSES(cuMemsetD32Async) REFUSES(cuMemsetD32_v2) REFUSES(cuMemsetD8Async) REFUSES(cuMemsetD8_v2)
REFUSES(cuModuleGetFunction) REFUSES(cuModuleLoadDataEx) REFUSES(cuModuleLoadFatBinary)
REFUSES(cuModuleUnload) REFUSES(cuOccupancyMaxActiveBlocksPerMultiprocessor)
REFUSES(cuOccupancyMaxPotentialBlockSize) REFUSES(cuPointerGetAttribute)
REFUSES(cuStreamAddCallback) REFUSES(cuStreamWaitEvent)

#endif
