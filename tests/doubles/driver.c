// libcuda. It runs the product's own kernel source on the CPU, thread by thread, and is as strict as a GPU:
// device pointers can't be read by the host, belong to one GPU, and are checked against their bounds.
#include "double.h"
#include <elf.h>

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
#include "kernels.h"

// With FORWARD defined as a CUDA version, this is the forward-compatibility libcuda for that version.
#ifdef FORWARD
static int host_cuda(void) { return driver_cuda(); }
#define driver_cuda() FORWARD
#define CHECK_HOST() (host_cuda() > FORWARD ? 803 : planted("forward"))
#else
#define CHECK_HOST() 0
#endif

#define DEVICE_BIT ((uintptr_t)1 << 62)
#define GUARD 4096
#define MAX_BLOCKS 64

static int started, current = -1, retained[16], sticky_error;
static struct { char *host; size_t size; int device; } blocks[MAX_BLOCKS];
typedef struct { char *image; size_t size; int device; } Module;
typedef struct { void (*kernel)(float *, const float *, int, int); int device; } Function;

static int visible(void) {
    const char *allowed = getenv("CUDA_VISIBLE_DEVICES");
    return allowed && !*allowed ? 0 : gpu_count();
}

int cuInit(unsigned flags) {
    MAY_FAIL();
    if (CHECK_HOST()) return CHECK_HOST();
    if (flags) return 1;
    started = visible() > 0;
    return started ? 0 : 100;
}

int cuDriverGetVersion(int *version) { return *version = driver_cuda(), 0; }
int cuDeviceGetCount(int *count) { return started ? (*count = visible(), 0) : 3; }
int cuDeviceGet(int *device, int index) { return !started ? 3 : index < visible() ? (*device = index, 0) : 101; }

int cuDeviceGetName(char *name, int length, int device) {
    int capability;
    return length >= 64 && gpu_at(device, name, &capability) ? 0 : 101;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    char name[64];
    int capability;
    if (!gpu_at(device, name, &capability)) return 101;
    if (attribute != 75 && attribute != 76) return 1;
    return *value = attribute == 75 ? capability / 10 : capability % 10, 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    MAY_FAIL();
    if (!started) return 3;
    if (gpu_is(device, "full")) return 2;
    if (gpu_is(device, "exclusive")) return 46;
    return retained[device]++, *context = &retained[device], 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return retained[device] > 0 ? (retained[device]--, 0) : 201; }
int cuCtxSetCurrent(void *context) { return current = context ? (int)((int *)context - retained) : -1, 0; }
int cuCtxGetCurrent(void **context) { return *context = current < 0 ? NULL : &retained[current], 0; }
static int has_context(void) { return current >= 0 && retained[current] > 0; }

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    if (!has_context()) return 201;
    *total = (size_t)16 << 30;
    *available = gpu_is(current, "low-memory") ? (size_t)100 << 20 : *total;
    return sticky_error;
}

// What a framework's double gets from running one of its own kernels.
int double_launch(int device) {
    if (gpu_is(device, "full") || gpu_is(device, "low-memory")) return 2;
    if (gpu_is(device, "exclusive")) return 46;
    if (gpu_is(device, "crashing")) abort();
    if (gpu_is(device, "faulty")) sticky_error = 700;
    return sticky_error;
}

int cuModuleLoadData(Module **module, const char *image) {
    MAY_FAIL();
    char name[64];
    int capability, built_for, by_cuda;
    size_t size = strlen(image);
    if (!has_context() || !gpu_at(current, name, &capability)) return 201;
    if (gpu_is(current, "no-modules")) return 221;
    if (sscanf(image, "\177ELF double sm_%d", &built_for) == 1) {
        if (atoi(setting("CUDA_FORCE_PTX_JIT", "0"))) return 209;
        if (built_for / 10 != capability / 10 || built_for > capability || (built_for == 87 && capability != 87)) return 209;
    } else if (memcmp(image, ELFMAG, SELFMAG) == 0) {
        const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
        if (header->e_machine != EM_CUDA) return 200;
        size = header->e_shoff;
    } else {
        const char *target = strstr(image, ".target sm_"), *release = strstr(image, "release ");
        int major, minor;
        if (!target || !release || sscanf(release, "release %d.%d", &major, &minor) != 2) return 218;
        by_cuda = major * 1000 + minor * 10;
        if (by_cuda > driver_cuda()) return 222;
        if (atoi(target + strlen(".target sm_")) > capability) return 218;
    }
    *module = malloc(sizeof(Module));
    **module = (Module){memcpy(malloc(size), image, size), size, current};
    return 0;
}

int cuModuleUnload(Module *module) { return free(module->image), free(module), 0; }

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    if (!memmem(module->image, module->size, name, strlen(name))) return 500;
    *function = malloc(sizeof(Function));
    (*function)->device = module->device;
    (*function)->kernel = strcmp(name, "add_bias_relu") == 0          ? add_bias_relu
                          : strcmp(name, "add_bias_log_softmax") == 0 ? add_bias_log_softmax
                                                                      : NULL;
    return (*function)->kernel ? 0 : 500;
}

// Translates a device pointer to a host pointer. Null unless all `size` bytes are in one allocation on the current GPU.
void *double_memory(const void *pointer, size_t size) {
    char *host = (char *)((uintptr_t)pointer ^ DEVICE_BIT);
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (blocks[i].host && blocks[i].device == current && host >= blocks[i].host && host + size <= blocks[i].host + blocks[i].size)
            return host;
    return NULL;
}

int double_allocate(void **pointer, size_t size) {
    if (!has_context()) return 201;
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (!blocks[i].host) {
            blocks[i].host = memset(malloc(size + GUARD), 0x7b, size + GUARD);
            blocks[i].size = size;
            blocks[i].device = current;
            return *pointer = (void *)((uintptr_t)blocks[i].host ^ DEVICE_BIT), 0;
        }
    return 2;
}

int double_free(void *pointer) {
    char *host = double_memory(pointer, 0);
    for (int i = 0; host && i < MAX_BLOCKS; i++)
        if (blocks[i].host == host) return free(host), blocks[i].host = NULL, 0;
    return 1;
}

int double_current(void) { return has_context() ? current : -1; }

int double_wait(void) {
    for (int i = 0; i < MAX_BLOCKS; i++)
        for (int j = 0; blocks[i].host && j < GUARD; j++)
            if (blocks[i].host[blocks[i].size + j] != 0x7b) sticky_error = 700;
    return sticky_error;
}

int cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, void **arguments, void **extra) {
    MAY_FAIL();
    if (!has_context() || function->device != current) return 400;
    if (grid_y * grid_z * block_y * block_z != 1 || !grid_x || !block_x || block_x > 1024 || shared || stream || extra) return 1;
    if (strcmp(fault_for(__func__), "skip") == 0) return 0;
    int width = *(int *)arguments[2], rows = *(int *)arguments[3];
    float *values = double_memory(*(void **)arguments[0], sizeof(float) * width * rows);
    float *bias = double_memory(*(void **)arguments[1], sizeof(float) * width);
    if (gpu_is(current, "crashing")) abort();
    if (!values || !bias || gpu_is(current, "faulty")) return sticky_error = 700, 0;
    blockDim.x = block_x;
    for (blockIdx.x = 0; blockIdx.x < grid_x; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block_x; threadIdx.x++) function->kernel(values, bias, width, rows);
    if (strcmp(fault_for(__func__), "nan") == 0) values[width * rows - 1] = NAN;
    return 0;
}
