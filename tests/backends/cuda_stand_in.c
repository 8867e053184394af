/* NVIDIA's driver without a GPU, as its reference describes it. Memory is the host's, and a launch runs nothing.
   Each call that bears on order or lifetimes is logged as "name stream object", and one that the real driver
   would punish later aborts at once. tests/cuda_stand_in.py builds it, and lists the settings. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 100, INVALID_CONTEXT = 201, UNSUPPORTED_PTX = 222,
       NOT_READY = 600, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900 };
enum { LEGACY = 1, PER_THREAD = 2, HOST = 1, DEVICE = 2, MEMORY = 1 << 28, MOST = 1 << 16, FIRST_STREAM = 1 << 24 };
typedef uintptr_t Word;
typedef struct { int references, count; Word modules[256]; void (*destroy)(void *); void *data; } Graph;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define IN_CONTEXT LOCKED; if (!contexts[depth]) return INVALID_CONTEXT
#define REQUIRE(condition) if (!(condition)) { fprintf(stderr, "%s needs %s\n", __func__, #condition); abort(); }

static __thread Word contexts[16], own_stream;
static __thread int depth, capture_mode;
static int per_thread_entry_points, streams, events, modules, captures, blocks, copies, held;
static struct { Graph *capture; int capture_id, destroyed; } stream_table[MOST];
static struct { char *start; size_t size; int type, ordinal, pooled; } block_table[MOST];
static struct { void *target, *source; size_t size; } copy_table[MOST];
static struct { int busy, graphs, unloaded; } module_table[MOST];
static char event_is_pending[MOST], log_text[1 << 24];
static size_t log_size;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int version(void) { return setting("STAND_IN_VERSION", 13000); }

/* Gives 0 past the last GPU. */
static int capability(int ordinal) {
    char *text = getenv("STAND_IN_GPUS") ? getenv("STAND_IN_GPUS") : "90";
    int value = 0;
    for (int at = 0; at <= ordinal; at++) value = strtol(text, &text, 10);
    return value;
}

static Word resolved(Word stream) {
    if (!stream) stream = per_thread_entry_points ? PER_THREAD : LEGACY;
    if (stream == PER_THREAD) stream = own_stream = own_stream ? own_stream : FIRST_STREAM + ++streams;
    REQUIRE(stream == LEGACY || !stream_table[stream - FIRST_STREAM].destroyed);
    return stream;
}
#define STREAM(handle) stream_table[resolved(handle) == LEGACY ? 0 : resolved(handle) - FIRST_STREAM]

static int note(const char *name, Word stream, Word object) {
    REQUIRE(log_size + 100 < sizeof log_text);
    log_size += sprintf(log_text + log_size, "%s %lu %lu\n", name, stream, object);
    return OK;
}
#define NOTE(object) note(__func__, 0, (Word)(object))
#define NOTE_IN(stream, object) note(__func__, resolved(stream), (Word)(object))

/* Any wait finishes the work of every stream. */
static void drain(void) {
    for (int at = 0; at < copies; at++) memmove(copy_table[at].target, copy_table[at].source, copy_table[at].size);
    for (int at = 1; at <= modules; at++) module_table[at].busy = 0;
    memset(event_is_pending, copies = 0, events + 1);
}

/* These are for the tests. While work is held, it stays queued until the host waits for it. */
void stand_in_hold(int on) { LOCKED; if (!(held = on)) drain(); }
const char *stand_in_take_log(void) { LOCKED; log_text[log_size] = 0; log_size = 0; return log_text; }

int cuInit(unsigned flags) { return setting("STAND_IN_INIT_STATUS", capability(0) ? OK : NO_DEVICE); }
int cuDriverGetVersion(int *out) { *out = version(); return OK; }
int cuGetErrorName(int status, const char **out) { static __thread char text[32]; sprintf(text, "CUDA_ERROR_%d", status); *out = text; return OK; }
int cuGetErrorString(int status, const char **out) { *out = "the stand-in refuses"; return OK; }
int cuDeviceGetCount(int *out) { for (*out = 0; capability(*out);) ++*out; return OK; }
static int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return OK; }
static int cuDeviceGetName(char *out, int size, int ordinal) { snprintf(out, size, "Stand-in %d", capability(ordinal)); return OK; }
static int cuDeviceTotalMem(size_t *out, int ordinal) { *out = MEMORY; return OK; }
static int cuDeviceCanAccessPeer(int *out, int from, int to) { *out = from != to && capability(from) == capability(to); return OK; }

static int cuDeviceGetAttribute(int *out, int attribute, int ordinal) {
    switch (attribute) {
    case 16: *out = 4; break;  /* multiprocessors */
    case 20: *out = ordinal == setting("STAND_IN_PROHIBITED", -1) ? 2 : 0; break;  /* the compute mode */
    case 39: *out = 2048; break;  /* threads on a multiprocessor */
    case 75: *out = capability(ordinal) / 10; break;
    case 76: *out = capability(ordinal) % 10; break;
    case 97: *out = 1024 * setting("STAND_IN_SHARED_KIB", 227); break;
    case 115: *out = setting("STAND_IN_POOLS", 1); break;
    default: *out = 0;
    }
    return OK;
}

static int cuDevicePrimaryCtxRetain(Word *out, int ordinal) { LOCKED; *out = 0x1000 + ordinal; return NOTE(ordinal); }
static int cuCtxGetCurrent(Word *out) { *out = contexts[depth]; return OK; }
static int cuCtxPushCurrent(Word context) { contexts[++depth] = context; return OK; }
static int cuCtxPopCurrent(Word *out) { if (out) *out = contexts[depth]; depth--; return OK; }
static int cuThreadExchangeStreamCaptureMode(int *mode) { int before = capture_mode; capture_mode = *mode; *mode = before; return OK; }
static int is_anyone_capturing(void) { for (int at = 1; at <= streams; at++) if (stream_table[at].capture) return 1; return 0; }
static int cuCtxSynchronize(void) { IN_CONTEXT; if (is_anyone_capturing()) return CAPTURE_UNSUPPORTED; drain(); return NOTE(0); }

static int block_of(char *pointer) {
    for (int at = blocks; at; at--)
        if (block_table[at].start <= pointer && pointer < block_table[at].start + block_table[at].size) return at;
    return 0;
}
static size_t used(int only_pooled) {
    size_t total = 0;
    for (int at = 1; at <= blocks; at++)
        if (block_table[at].type == DEVICE && block_table[at].pooled >= only_pooled) total += block_table[at].size;
    return total;
}
static int allocate(char **out, size_t size, int type, int pooled) {
    if (type == DEVICE && used(0) + size > MEMORY) return OUT_OF_MEMORY;
    REQUIRE(++blocks < MOST);
    block_table[blocks] = (typeof(*block_table)){*out = aligned_alloc(256, (size + 255) & ~255), size, type, contexts[depth] - 0x1000, pooled};
    return OK;
}
/* Addresses are never used twice, so that the log names each block once. */
static void release(char *pointer) { int at = block_of(pointer); REQUIRE(at); block_table[at].size = 0; }

static int cuMemGetInfo(size_t *free, size_t *total) { IN_CONTEXT; *total = MEMORY; *free = MEMORY - used(0); return OK; }
static int cuMemAlloc(char **out, size_t size) { IN_CONTEXT; return allocate(out, size, DEVICE, 0) ?: NOTE(*out); }
static int cuMemFree(char *pointer) { IN_CONTEXT; REQUIRE(!is_anyone_capturing()); release(pointer); return NOTE(pointer); }
static int cuMemHostAlloc(char **out, size_t size, unsigned flags) { IN_CONTEXT; return allocate(out, size, HOST, 0); }
static int cuMemFreeHost(char *pointer) { IN_CONTEXT; release(pointer); return NOTE(pointer); }
#define WITH_POOLS IN_CONTEXT; if (!setting("STAND_IN_POOLS", 1)) return NOT_SUPPORTED
static int cuMemPoolCreate(Word *out, void *properties) { WITH_POOLS; *out = contexts[depth] + 0x1000; return OK; }
static int cuMemPoolSetAttribute(Word pool, int attribute, void *value) { WITH_POOLS; return OK; }
static int cuMemPoolGetAttribute(Word pool, int attribute, uint64_t *out) { WITH_POOLS; *out = used(1); return OK; }
static int cuMemPoolTrimTo(Word pool, size_t kept) { WITH_POOLS; return NOTE(0); }
static int cuMemAllocFromPoolAsync(char **out, size_t size, Word pool, Word stream) { WITH_POOLS; return allocate(out, size, DEVICE, 1) ?: NOTE_IN(stream, *out); }
static int cuMemFreeAsync(char *pointer, Word stream) { WITH_POOLS; release(pointer); return NOTE_IN(stream, pointer); }

static int cuMemPoolSetAccess(Word pool, struct { int type, ordinal, flags; } *access, size_t count) {
    WITH_POOLS;
    for (size_t at = 0; at < count; at++) {
        REQUIRE(access[at].ordinal != pool - 0x2000 && capability(access[at].ordinal) == capability(pool - 0x2000));
        if (access[at].ordinal == setting("STAND_IN_REFUSED_PEER", -1)) return INVALID_VALUE;
        NOTE(access[at].ordinal);
    }
    return OK;
}

static int cuPointerGetAttribute(int *out, int attribute, char *pointer) {
    LOCKED;
    int at = block_of(pointer);
    *out = attribute == 2 ? block_table[at].type : block_table[at].ordinal;
    return at ? OK : INVALID_VALUE;
}
static int cuPointerGetAttributes(unsigned count, int *attributes, int **out, char *pointer) {
    for (unsigned at = 0; at < count; at++) cuPointerGetAttribute(out[at], attributes[at], pointer);
    return OK;
}

static int cuMemcpyAsync(void *target, void *source, size_t size, Word stream) {
    IN_CONTEXT;
    if (!STREAM(stream).capture) copy_table[copies++] = (typeof(*copy_table)){target, source, size};
    if (!held) drain();
    return NOTE_IN(stream, target);
}
static int cuMemsetD8Async(void *target, unsigned char value, size_t size, Word stream) { IN_CONTEXT; memset(target, value, size); return NOTE_IN(stream, target); }

static int cuStreamCreate(Word *out, unsigned flags) { IN_CONTEXT; *out = FIRST_STREAM + ++streams; return NOTE_IN(*out, 0); }
static int cuStreamDestroy(Word stream) { IN_CONTEXT; NOTE_IN(stream, 0); STREAM(stream).destroyed = 1; return OK; }
static int cuStreamGetId(Word stream, uint64_t *out) { IN_CONTEXT; *out = resolved(stream); return OK; }
static int cuStreamSynchronize(Word stream) { IN_CONTEXT; if (STREAM(stream).capture) return CAPTURE_UNSUPPORTED; drain(); return NOTE_IN(stream, 0); }
static int cuStreamWaitEvent(Word stream, Word event, unsigned flags) { IN_CONTEXT; return NOTE_IN(stream, event); }
static int cuEventCreate(Word *out, unsigned flags) { IN_CONTEXT; *out = ++events; REQUIRE(events < MOST); return OK; }
static int cuEventDestroy(Word event) { IN_CONTEXT; return OK; }
static int cuEventRecord(Word event, Word stream) { IN_CONTEXT; event_is_pending[event] = held; return NOTE_IN(stream, event); }
static int cuEventQuery(Word event) { IN_CONTEXT; return event_is_pending[event] ? NOT_READY : OK; }
static int cuCtxRecordEvent(Word context, Word event) { if (is_anyone_capturing()) return CAPTURE_UNSUPPORTED; event_is_pending[event] = held; return NOTE(event); }
static int cuEventSynchronize(Word event) { IN_CONTEXT; drain(); return NOTE(event); }
static int cuEventElapsedTime(float *out, Word start, Word end) { IN_CONTEXT; *out = 1.5; return OK; }

/* CUDA 12.0 reads PTX 8.0 and CUDA 13.0 reads 9.0. Each minor release is taken to add one, but 12.9 reads 8.8. */
static int cuModuleLoadDataEx(Word *out, const char *ptx, unsigned count, void *options, void *values) {
    IN_CONTEXT;
    int major, minor, release = version() / 1000 * 10 + version() % 1000 / 10;
    REQUIRE(sscanf(strstr(ptx, ".version"), ".version %d.%d", &major, &minor) == 2);
    if (10 * major + minor > release - 40 - (release % 10 >= 6)) return UNSUPPORTED_PTX;
    REQUIRE(atoi(strstr(ptx, ".target sm_") + 11) <= capability(contexts[depth] - 0x1000));
    return NOTE(*out = ++modules);
}
static int cuModuleUnload(Word module) {
    IN_CONTEXT;
    REQUIRE(!module_table[module].busy && !module_table[module].graphs && !module_table[module].unloaded++);
    REQUIRE(!is_anyone_capturing());
    return NOTE(module);
}
static int cuModuleGetFunction(Word *out, Word module, const char *name) { IN_CONTEXT; *out = module; return OK; }
static int cuFuncGetAttribute(int *out, int attribute, Word function) { IN_CONTEXT; *out = 1024; return OK; }
static int cuFuncSetAttribute(Word function, int attribute, int size) { IN_CONTEXT; return size > 1024 * setting("STAND_IN_SHARED_KIB", 227); }
static int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, Word function, int threads, size_t shared) { IN_CONTEXT; *out = 2; return OK; }

/* The map holds the arguments that vary, as 64-bit words: type, swizzle, address, then each axis's extent, stride and box. */
static int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, Word address, uint64_t *extents, uint64_t *strides,
                                  uint32_t *box, uint32_t *steps, int interleave, int swizzle, int promotion, int fill) {
    IN_CONTEXT;
    REQUIRE((Word)map % 64 == 0 && address % 16 == 0 && 1 <= rank && rank <= 4 && !interleave && promotion <= 3 && !fill);
    if (!address) return INVALID_VALUE;
    memset(map, 0, 128);
    map[0] = type, map[1] = swizzle, map[2] = address;
    for (unsigned at = 0; at < rank; at++) {
        REQUIRE(steps[at] == 1);
        map[3 + 3 * at] = extents[at], map[4 + 3 * at] = at ? strides[at - 1] : 0, map[5 + 3 * at] = box[at];
    }
    return OK;
}

/* For the tests: each later launch by pointers copies one of its parameters out. */
static struct { int index; size_t size; void *out; } watched;
void stand_in_watch(int index, size_t size, void *out) { watched = (typeof(watched)){index, size, out}; }
static void copy_watched(void **parameters) { if (parameters && watched.out) memcpy(watched.out, parameters[watched.index], watched.size); }

static int cuLaunchCooperativeKernel(Word function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                                     unsigned shared, Word stream, void **parameters) {
    IN_CONTEXT;
    REQUIRE(parameters && gx * gy * gz <= 4 * 2);
    copy_watched(parameters);
    return NOTE_IN(stream, function);
}
static int cuLaunchKernel(Word function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                          unsigned shared, Word stream, void *parameters, void *extra) {
    IN_CONTEXT;
    Graph *graph = STREAM(stream).capture;
    REQUIRE(!module_table[function].unloaded && !(parameters && extra));
    copy_watched(parameters);
    if (graph) { REQUIRE(graph->count < 256); module_table[graph->modules[graph->count++] = function].graphs++; }
    else module_table[function].busy = held;
    return NOTE_IN(stream, function);
}
typedef struct { int id, pad, value, rest[15]; } Attribute;
typedef struct { unsigned sizes[7]; Word stream; Attribute *attributes; unsigned count; } Config;
static int cuLaunchKernelEx(Config *config, Word function, void *parameters, void *extra) {
    IN_CONTEXT;
    REQUIRE(config->count == 1 && config->attributes->id == 6 && config->attributes->value == 1 && !(parameters && extra));
    REQUIRE(!STREAM(config->stream).capture && config->sizes[0] && config->sizes[5]);
    copy_watched(parameters);
    return NOTE_IN(config->stream, function);
}
static int launch_in_legacy(Word function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                            unsigned shared, Word stream, void *parameters, void *extra) {
    return cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream ?: LEGACY, parameters, extra);
}

static int cuStreamBeginCapture(Word stream, int mode) {
    IN_CONTEXT;
    if (resolved(stream) == LEGACY) return CAPTURE_UNSUPPORTED;
    (STREAM(stream).capture = calloc(1, sizeof(Graph)))->references = 1;
    STREAM(stream).capture_id = ++captures;
    return NOTE_IN(stream, 0);
}
static int cuStreamEndCapture(Word stream, Graph **out) { IN_CONTEXT; *out = STREAM(stream).capture; STREAM(stream).capture = 0; return NOTE_IN(stream, *out); }
static int cuStreamIsCapturing(Word stream, int *out) { IN_CONTEXT; *out = !!STREAM(stream).capture; return OK; }
static int cuStreamGetCaptureInfo(Word stream, int *status, uint64_t *id, Graph **graph, void *nodes, size_t *count) {
    IN_CONTEXT;
    *status = !!STREAM(stream).capture;
    if (id) *id = STREAM(stream).capture_id;
    if (graph) *graph = STREAM(stream).capture;
    if (count) *count = 0;
    return OK;
}
static int capture_info_with_edges(Word stream, int *status, uint64_t *id, Graph **graph, void *nodes, void *edges, size_t *count) {
    return cuStreamGetCaptureInfo(stream, status, id, graph, nodes, count);
}
static int cuUserObjectCreate(Graph **out, void *data, void (*destroy)(void *), unsigned count, unsigned flags) {
    *(*out = malloc(sizeof(Graph))) = (Graph){.destroy = destroy, .data = data};
    return OK;
}
static int cuGraphRetainUserObject(Graph *graph, Graph *object, unsigned count, unsigned flags) {
    REQUIRE(!graph->destroy);
    graph->destroy = object->destroy, graph->data = object->data;
    return OK;
}
static int cuGraphInstantiateWithFlags(Graph **out, Graph *graph, uint64_t flags) { IN_CONTEXT; (*out = graph)->references++; return OK; }
static int cuGraphLaunch(Graph *graph, Word stream) {
    IN_CONTEXT;
    for (int at = 0; at < graph->count; at++) module_table[graph->modules[at]].busy = held;
    return NOTE_IN(stream, graph);
}
static int cuGraphDestroy(Graph *graph) {
    LOCKED;
    if (--graph->references) return OK;
    for (int at = 0; at < graph->count; at++) module_table[graph->modules[at]].graphs--;
    if (graph->destroy) graph->destroy(graph->data);
    return NOTE(graph);
}
static int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }

/* A driver for CUDA 11 lacks this symbol, which the build then renames. */
int cuGetProcAddress_v2(const char *name, void **out, int wanted, uint64_t flags, int *status) {
#define F(function) {#function, function}
    static const struct { const char *name; void *function; } table[] = {
        {"cuGetProcAddress", cuGetProcAddress_v2}, F(cuInit), F(cuDriverGetVersion), F(cuGetErrorName), F(cuGetErrorString),
        F(cuDeviceGetCount), F(cuDeviceGet), F(cuDeviceGetName), F(cuDeviceTotalMem), F(cuDeviceCanAccessPeer),
        F(cuDeviceGetAttribute), F(cuDevicePrimaryCtxRetain), F(cuCtxGetCurrent), F(cuCtxPushCurrent), F(cuCtxPopCurrent),
        F(cuThreadExchangeStreamCaptureMode), F(cuCtxSynchronize), F(cuMemGetInfo), F(cuMemAlloc), F(cuMemFree),
        F(cuMemHostAlloc), F(cuMemFreeHost), F(cuMemPoolCreate), F(cuMemPoolSetAttribute), F(cuMemPoolGetAttribute),
        F(cuMemPoolTrimTo), F(cuMemAllocFromPoolAsync), F(cuMemFreeAsync), F(cuMemPoolSetAccess), F(cuPointerGetAttribute),
        F(cuPointerGetAttributes), F(cuMemcpyAsync), F(cuMemsetD8Async), F(cuStreamCreate), F(cuStreamDestroy),
        F(cuStreamGetId), F(cuStreamSynchronize), F(cuStreamWaitEvent), F(cuEventCreate), F(cuEventDestroy), F(cuEventRecord),
        F(cuCtxRecordEvent), F(cuEventQuery), F(cuEventSynchronize), F(cuEventElapsedTime), F(cuModuleLoadDataEx), F(cuModuleUnload),
        F(cuModuleGetFunction), F(cuFuncGetAttribute), F(cuFuncSetAttribute), F(cuOccupancyMaxActiveBlocksPerMultiprocessor),
        F(cuLaunchKernel), F(cuStreamBeginCapture), F(cuStreamEndCapture), F(cuStreamIsCapturing), F(cuStreamGetCaptureInfo),
        F(cuUserObjectCreate), F(cuGraphRetainUserObject), F(cuGraphInstantiateWithFlags), F(cuGraphLaunch),
        F(cuGraphDestroy), F(cuGraphExecDestroy), F(cuTensorMapEncodeTiled), F(cuLaunchCooperativeKernel), F(cuLaunchKernelEx),
    };
    *out = 0;
    if (wanted > version()) return INVALID_VALUE;
    for (size_t at = 0; at < sizeof table / sizeof *table; at++)
        if (!strcmp(name, table[at].name)) *out = table[at].function;
    per_thread_entry_points |= flags == 2;
    if (*out == cuLaunchKernel && flags == 1) *out = launch_in_legacy;
    if (*out == cuStreamGetCaptureInfo && wanted >= 12030) *out = capture_info_with_edges;
    if (status) *status = !*out;
    return OK;
}
