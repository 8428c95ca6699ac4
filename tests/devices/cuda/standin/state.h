// The stand-in's objects, and the rules that every call is held to.
#pragma once
#include <unistd.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

enum Status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700,
    MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
};

inline std::map<std::string, long> settings = {
    {"gpus", 1}, {"capability", 90}, {"version", 13000}, {"units", 2},
    {"memory", 1L << 30}, {"pinned_memory", 1L << 30}, {"reported_free", -1},
    {"memory_pieces", 1L << 30}, {"pinned_memory_pieces", 1L << 30},  // How many more allocations succeed.
    {"computes_wrongly", 0}, {"ignores_waits", 0},
};
inline std::string trace, violations;
inline pid_t initialised_by;
inline Status sticky;  // A kernel's fault, which every later call reports.

// Something that correct host code never does. A Status that is thrown bare is only bad luck.
inline void require(bool holds, Status status, const char* rule) {
    if (holds) return;
    violations += std::string(rule) + "\n";
    throw status;
}

// Objects are never deleted, so that no handle or address is ever used twice.
struct Object {
    std::string kind;
    bool is_live = true;
    int queued_uses = 0;
    virtual ~Object() = default;
};
inline std::map<const void*, Object*> objects;

template <class T> T* create(const char* kind) {
    T* object = new T;
    object->kind = kind;
    objects[object] = object;
    return object;
}

template <class T> T* live(T* handle, const char* kind) {
    auto found = objects.find(handle);
    bool is_live = found != objects.end() && found->second->is_live && found->second->kind == kind;
    require(is_live, INVALID_HANDLE, "a destroyed or unknown handle");
    return handle;
}

inline void destroy(Object* object) {
    require(!object->queued_uses, ILLEGAL_STATE, "destroying what queued work still uses");
    object->is_live = false;
}

struct Work {
    std::function<void()> run;
    std::vector<Object*> uses;
};
struct Graph : Object { std::vector<Work> nodes; };

// Work runs only when something waits for it, so that a missing wait gives wrong numbers.
struct Stream : Object {
    std::deque<Work> queue;
    size_t queued = 0, done = 0;
    Graph* capture = nullptr;
    bool is_spoiled = false;

    void add(Work work) {
        for (Object* used : work.uses) require(used->is_live, ILLEGAL_ADDRESS, "work on something freed");
        if (capture) return capture->nodes.push_back(work);
        for (Object* used : work.uses) used->queued_uses++;
        queue.push_back(work), queued++;
    }
    void run_until(size_t count) {
        while (done < count) {
            Work work = queue.front();
            queue.pop_front(), done++;
            for (Object* used : work.uses) used->queued_uses--;
            work.run();
        }
    }
};

inline thread_local std::vector<Object*> context_stack;
inline thread_local Stream* capturing;

inline void require_no_capture() {
    if (capturing) capturing->is_spoiled = true;
    require(!capturing, CAPTURE_UNSUPPORTED, "a call that a capture forbids");
}
