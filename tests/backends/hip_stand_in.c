/* HIP's runtime without a GPU, as its reference describes it. Memory is the host's, streams do their work at once,
   and a launch only prints what it was given. The second of its two GPUs is the one that forgec supports. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE = 200, INVALID_HANDLE = 400, NOT_FOUND = 500 };
enum { MEMORY = 1 << 28, EM_AMDGPU = 224 };
static __thread int current;
static intptr_t streams;
#define ON_THE_GPU if (current != 1) return INVALID_HANDLE

int hipGetDeviceCount(int *count) { *count = getenv("STAND_IN_OLD_GPU_ONLY") ? 1 : 2; return SUCCESS; }
int hipGetDevice(int *index) { *index = current; return SUCCESS; }
int hipSetDevice(int index) { current = index; return SUCCESS; }

/* The offsets are those of hipDeviceProp_tR0600. */
int hipGetDevicePropertiesR0600(char *card, int index) {
    strcpy(card, "Stand-in");
    *(size_t *)(card + 288) = MEMORY;
    *(int *)(card + 388) = 304;
    strcpy(card + 1160, index ? "gfx942:sramecc+:xnack-" : "gfx902");
    return SUCCESS;
}

int hipMalloc(void **pointer, size_t size) {
    ON_THE_GPU;
    if (size > MEMORY) return OUT_OF_MEMORY;
    *pointer = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xAB, size);
    return SUCCESS;
}
int hipHostMalloc(void **pointer, size_t size, unsigned flags) { return hipMalloc(pointer, size); }
int hipFree(void *pointer) { free(pointer); puts("free"); return SUCCESS; }
int hipHostFree(void *pointer) { free(pointer); puts("host free"); return SUCCESS; }
int hipMemsetAsync(void *to, int byte, size_t size, void *stream) { memset(to, byte, size); return SUCCESS; }
int hipMemcpyAsync(void *to, void *from, size_t size, int kind, void *stream) {
    memcpy(to, from, size);
    return kind == 4 ? SUCCESS : INVALID_VALUE;
}

int hipStreamCreateWithFlags(intptr_t *stream, unsigned flags) { ON_THE_GPU; *stream = ++streams; return SUCCESS; }
int hipStreamSynchronize(void *stream) { return SUCCESS; }
int hipDeviceSynchronize(void) { ON_THE_GPU; return SUCCESS; }
int hipStreamWaitEvent(intptr_t stream, intptr_t *event, unsigned flags) {
    printf("stream %ld waits for %ld\n", stream, *event);
    return SUCCESS;
}

int hipEventCreateWithFlags(void **event, unsigned flags) { ON_THE_GPU; *event = malloc(8); return SUCCESS; }
int hipEventRecord(intptr_t *event, intptr_t stream) { *event = stream; return SUCCESS; }
int hipEventDestroy(void *event) { free(event); return SUCCESS; }
int hipEventSynchronize(void *event) { return SUCCESS; }
int hipEventQuery(void *event) { return SUCCESS; }
int hipEventElapsedTime(float *milliseconds, void *start, void *end) { *milliseconds = 2.5f; return SUCCESS; }

int hipModuleLoadData(const char **module, const char *image) {
    ON_THE_GPU;
    *module = image;
    int is_shared_object = !memcmp(image, "\177ELF", 4) && image[16] == 3;
    return is_shared_object && *(uint16_t *)(image + 18) == EM_AMDGPU ? SUCCESS : INVALID_IMAGE;
}
int hipModuleGetFunction(char **function, const char *module, const char *name) {
    size_t size = *(uint64_t *)(module + 40);
    *function = strdup(name);
    return memmem(module, size, name, strlen(name)) ? SUCCESS : NOT_FOUND;
}
int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads, size_t shared) {
    *blocks = 2048 / threads;
    return SUCCESS;
}

/* It takes the kernel to have an array and a float32, and writes the one to the other. */
int hipModuleLaunchKernel(char *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, intptr_t stream, void **parameters, void **extra) {
    ON_THE_GPU;
    printf("%s[(%u, %u, %u), (%u, %u, %u), %ld, %u]\n", function, gx, gy, gz, bx, by, bz, stream, shared);
    **(float **)parameters[0] = *(float *)parameters[1];
    return SUCCESS;
}
