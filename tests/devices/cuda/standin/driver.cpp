// A stand-in for libcuda.so.1: the calls that Adamas makes, held to the driver API's documentation.
// Where that leaves a misuse undefined, or Adamas has no reason to rely on it, the stand-in refuses it.
#include <dlfcn.h>
#include <elf.h>

#include <mutex>

#include "grid.h"
#include "memory.h"

namespace {

struct Event : Object {
    Stream* stream = nullptr;
    size_t position = 0;
    bool is_timed;
};
struct Module : Object { std::string image; };
struct Function : Object {
    Module* module;
    const Kernel* kernel;
};

std::mutex lock;
std::vector<void*> libraries;
Object* primary_context;

Stream* stream_of(Stream* handle) {
    require(handle, INVALID_HANDLE, "the default stream, which other libraries share");
    return live(handle, "stream");
}
void require_device(int device) { require(0 <= device && device < settings["gpus"], INVALID_DEVICE, "no such GPU"); }

void cuInit(unsigned flags) {
    require(!flags, INVALID_VALUE, "flags to cuInit");
    if (initialised_by && initialised_by != getpid()) throw NOT_INITIALIZED;
    if (!settings["gpus"]) throw NO_DEVICE;
    initialised_by = getpid();
}
void cuDriverGetVersion(int* version) { *version = settings["version"]; }
void cuDeviceGetCount(int* count) { *count = settings["gpus"]; }
void cuDeviceGet(int* device, int index) { require_device(*device = index); }
void cuDeviceGetName(char* name, int size, int device) { require_device(device), snprintf(name, size, "Stand-in GPU"); }
void cuDeviceGetAttribute(int* value, int which, int device) {
    require_device(device);
    long capability = settings["capability"];
    std::map<int, long> known = {
        {1, grid::MOST_THREADS}, {8, 48 << 10}, {16, settings["units"]}, {75, capability / 10}, {76, capability % 10}};
    require(known.count(which), INVALID_VALUE, "an unknown attribute");
    *value = known[which];
}

void cuDevicePrimaryCtxRetain(Object** context, int device) {
    require_device(device);
    *context = primary_context ? primary_context : primary_context = create<Object>("context");
}
void cuCtxPushCurrent(Object* context) { context_stack.push_back(live(context, "context")); }
void cuCtxGetCurrent(Object** context) { *context = context_stack.empty() ? nullptr : context_stack.back(); }
void cuCtxPopCurrent(Object** context) {
    require(!context_stack.empty(), INVALID_CONTEXT, "no current context");
    *context = context_stack.back(), context_stack.pop_back();
}

void cuMemGetInfo(size_t* free, size_t* total) {
    *total = settings["memory"];
    *free = std::max(settings["memory"] - bytes_in_use["memory"], 0L);
    if (settings["reported_free"] >= 0) *free = settings["reported_free"];
}
void cuMemAlloc(char** address, size_t size) { *address = allocate("memory", size); }
void cuMemHostAlloc(char** address, size_t size, unsigned) { *address = allocate("pinned_memory", size); }
void cuMemFree(char* address) { release("memory", address); }
void cuMemFreeHost(char* address) { release("pinned_memory", address); }
void cuMemsetD8Async(char* address, unsigned char value, size_t size, Stream* stream) {
    stream_of(stream)->add({[=] { memset(address, value, size); }, {range("memory", address, size)}});
}
void cuMemcpyHtoDAsync(char* device, char* host, size_t size, Stream* stream) {
    stream_of(stream)->add({[=] { memcpy(device, host, size); }, used_by_copy(device, host, size)});
}
void cuMemcpyDtoHAsync(char* host, char* device, size_t size, Stream* stream) {
    auto copy = [=] {
        memcpy(host, device, size);
        if (settings["computes_wrongly"]) *(float*)host += 1;
    };
    stream_of(stream)->add({copy, used_by_copy(device, host, size)});
}

void cuStreamCreate(Stream** stream, unsigned flags) {
    require(flags == 1, INVALID_VALUE, "a stream that waits for the default stream");
    *stream = create<Stream>("stream");
}
void cuStreamSynchronize(Stream* stream) { require_no_capture(), stream_of(stream)->run_until(stream->queued); }
void cuCtxSynchronize() {
    require_no_capture();
    for (auto [_, object] : objects)
        if (object->is_live && object->kind == "stream") ((Stream*)object)->run_until(((Stream*)object)->queued);
}
void cuStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
    require_no_capture();
    require(!flags, INVALID_VALUE, "flags to a wait");
    Stream* other = live(event, "event")->stream;
    require(other, ILLEGAL_STATE, "an event that was never recorded");
    if (!settings["ignores_waits"]) stream_of(stream)->add({[other, until = event->position] { other->run_until(until); }, {}});
}

void cuEventCreate(Event** event, unsigned flags) { (*event = create<Event>("event"))->is_timed = !(flags & 2); }
void cuEventDestroy(Event* event) { require_no_capture(), destroy(live(event, "event")); }
void cuEventRecord(Event* event, Stream* stream) {
    require_no_capture();
    stream_of(stream)->add({[] {}, {}});
    live(event, "event")->stream = stream, event->position = stream->queued;
}
void cuEventSynchronize(Event* event) {
    require_no_capture();
    require(live(event, "event")->stream, ILLEGAL_STATE, "an event that was never recorded");
    event->stream->run_until(event->position);
}
// Each piece of work takes a millisecond.
void cuEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
    for (Event* event : {start, stop}) {
        require(live(event, "event")->is_timed && event->stream, INVALID_HANDLE, "an event with no time");
        require(event->stream->done >= event->position, NOT_READY, "timing an event that has not happened");
    }
    *milliseconds = stop->position - start->position - 1;
}

std::string cubin_at(const char* image) {
    auto header = (const Elf64_Ehdr*)image;
    require(header->e_machine == EM_CUDA, INVALID_IMAGE, "an image that is neither a cubin nor PTX");
    long built_for = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF;
    long capability = settings["capability"];
    require(built_for / 10 == capability / 10 && built_for <= capability, NO_BINARY_FOR_GPU, "code for another GPU");
    return std::string(image, header->e_shoff + header->e_shnum * header->e_shentsize);
}
std::string ptx_at(const char* image) {
    const char* target = strstr(image, ".target sm_");
    require(target, INVALID_IMAGE, "an image that is neither a cubin nor PTX");
    require(atoi(strchr(target, '_') + 1) <= settings["capability"], NO_BINARY_FOR_GPU, "code for another GPU");
    return image;
}
void cuModuleLoadData(Module** module, const char* image) {
    require_no_capture();
    std::string contents = strncmp(image, ELFMAG, SELFMAG) ? ptx_at(image) : cubin_at(image);
    (*module = create<Module>("module"))->image = contents;
}
void cuModuleUnload(Module* module) { require_no_capture(), destroy(live(module, "module")); }
void cuModuleGetFunction(Function** function, Module* module, const char* name) {
    require_no_capture();
    void* kernel = nullptr;
    for (void* library : libraries)
        if (!kernel) kernel = dlsym(library, (std::string("emulated_") + name).c_str());
    bool is_there = live(module, "module")->image.find(name) != std::string::npos;
    require(kernel && is_there, NOT_FOUND, "a kernel that is not in the module");
    *function = create<Function>("function");
    (*function)->module = module, (*function)->kernel = (Kernel*)kernel;
}

void cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                    unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream* stream,
                    void** arguments, void** extra) {
    const Kernel* kernel = live(function, "function")->kernel;
    bool is_flat = blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1;
    bool fits = blocks && blocks < 1u << 31 && threads && threads <= kernel->most_threads;
    require(is_flat && fits && threads <= grid::MOST_THREADS && !shared_bytes, INVALID_VALUE, "a bad launch size");
    require(arguments && !extra, INVALID_VALUE, "a launch without arguments");
    std::vector<Object*> uses = {live(function->module, "module")};
    std::vector<unsigned long> values;
    for (unsigned i = 0; i < kernel->argument_count; i++) {
        values.push_back(kernel->is_pointer[i] ? *(unsigned long*)arguments[i] : *(unsigned*)arguments[i]);
        if (kernel->is_pointer[i]) uses.push_back(range("memory", (char*)values[i], 0));
    }
    stream_of(stream)->add({[=] { grid::run(kernel, blocks, threads, values); }, uses});
}

void cuStreamBeginCapture(Stream* stream, int mode) {
    require(!capturing && !stream_of(stream)->capture, ILLEGAL_STATE, "a capture within a capture");
    require(mode == 1, INVALID_VALUE, "a capture that is not local to its thread");
    stream->capture = create<Graph>("graph"), stream->is_spoiled = false, capturing = stream;
}
void cuStreamEndCapture(Stream* stream, Graph** graph) {
    require(capturing == stream_of(stream), ILLEGAL_STATE, "ending a capture that this thread did not begin");
    *graph = stream->capture, stream->capture = nullptr, capturing = nullptr;
    if (!stream->is_spoiled) return;
    destroy(*graph), *graph = nullptr;
    throw CAPTURE_INVALIDATED;
}
void cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long flags) {
    require_no_capture();
    require(!flags, INVALID_VALUE, "flags to a graph");
    auto nodes = live(graph, "graph")->nodes;
    (*executable = create<Graph>("executable"))->nodes = nodes;
}
void cuGraphDestroy(Graph* graph) { require_no_capture(), destroy(live(graph, "graph")); }
void cuGraphExecDestroy(Graph* graph) { require_no_capture(), destroy(live(graph, "executable")); }
void cuGraphLaunch(Graph* graph, Stream* stream) {
    require_no_capture();
    Work work = {[=] { for (Work& node : graph->nodes) node.run(); }, {live(graph, "executable")}};
    for (Work& node : graph->nodes) work.uses.insert(work.uses.end(), node.uses.begin(), node.uses.end());
    stream_of(stream)->add(work);
}

enum Needs { NOTHING, INIT, CONTEXT };

template <auto function, Needs needs> struct Exported;
template <class... Arguments, void (*function)(Arguments...), Needs needs> struct Exported<function, needs> {
    static inline std::string name;
    static int call(Arguments... arguments) {
        std::lock_guard guard(lock);
        trace += name + " ";
        try {
            require(needs < INIT || initialised_by, NOT_INITIALIZED, "a call before cuInit");
            require(needs < INIT || initialised_by == getpid(), NOT_INITIALIZED, "a call after fork");
            require(needs < CONTEXT || !context_stack.empty(), INVALID_CONTEXT, "no current context");
            if (needs == CONTEXT && sticky) return sticky;
            function(arguments...);
            return SUCCESS;
        } catch (Status status) {
            return status;
        }
    }
    static std::pair<std::string, void*> entry(const char* given) { return {name = given, (void*)call}; }
};
#define ENTRY(function, needs) Exported<function, needs>::entry(#function)

const std::map<std::string, void*>& entries() {
    static const std::map<std::string, void*> all = {
        ENTRY(cuInit, NOTHING), ENTRY(cuDriverGetVersion, NOTHING),
        ENTRY(cuDeviceGetCount, INIT), ENTRY(cuDeviceGet, INIT), ENTRY(cuDeviceGetName, INIT),
        ENTRY(cuDeviceGetAttribute, INIT), ENTRY(cuDevicePrimaryCtxRetain, INIT),
        ENTRY(cuCtxPushCurrent, INIT), ENTRY(cuCtxPopCurrent, INIT), ENTRY(cuCtxGetCurrent, INIT),
        ENTRY(cuMemGetInfo, CONTEXT), ENTRY(cuMemAlloc, CONTEXT), ENTRY(cuMemHostAlloc, CONTEXT),
        ENTRY(cuMemFree, CONTEXT), ENTRY(cuMemFreeHost, CONTEXT), ENTRY(cuMemsetD8Async, CONTEXT),
        ENTRY(cuMemcpyHtoDAsync, CONTEXT), ENTRY(cuMemcpyDtoHAsync, CONTEXT),
        ENTRY(cuStreamCreate, CONTEXT), ENTRY(cuStreamSynchronize, CONTEXT), ENTRY(cuStreamWaitEvent, CONTEXT),
        ENTRY(cuCtxSynchronize, CONTEXT),
        ENTRY(cuEventCreate, CONTEXT), ENTRY(cuEventDestroy, CONTEXT), ENTRY(cuEventRecord, CONTEXT),
        ENTRY(cuEventSynchronize, CONTEXT), ENTRY(cuEventElapsedTime, CONTEXT),
        ENTRY(cuModuleLoadData, CONTEXT), ENTRY(cuModuleUnload, CONTEXT), ENTRY(cuModuleGetFunction, CONTEXT),
        ENTRY(cuLaunchKernel, CONTEXT), ENTRY(cuStreamBeginCapture, CONTEXT), ENTRY(cuStreamEndCapture, CONTEXT),
        ENTRY(cuGraphInstantiateWithFlags, CONTEXT), ENTRY(cuGraphDestroy, CONTEXT),
        ENTRY(cuGraphExecDestroy, CONTEXT), ENTRY(cuGraphLaunch, CONTEXT),
    };
    return all;
}

const char* take(std::string& text) {
    static std::string taken;
    std::lock_guard guard(lock);
    taken = text, text.clear();
    return taken.c_str();
}

}  // namespace

extern "C" {

int cuGetProcAddress_v2(const char* name, void** address, int, unsigned long, int* status) {
    auto found = entries().find(name);
    *address = found == entries().end() ? nullptr : found->second;
    if (status) *status = !*address;
    return SUCCESS;
}

// The tests' side.
void standin_set(const char* name, long value) { settings.at(name) = value; }
const char* standin_take_trace() { return take(trace); }
const char* standin_take_violations() { return take(violations); }
bool standin_add_kernels(const char* path) {
    std::lock_guard guard(lock);
    return libraries.emplace_back(dlopen(path, RTLD_NOW));
}
void standin_queue(Stream* stream, void (*work)()) {
    std::lock_guard guard(lock);
    stream->add({work, {}});
}
long standin_live(const char* kind) {
    std::lock_guard guard(lock);
    long count = 0;
    for (auto& [handle, object] : objects) count += object->is_live && object->kind == kind;
    return count;
}

}
