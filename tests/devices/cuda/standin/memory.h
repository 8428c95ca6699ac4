// Device and pinned memory: poisoned when fresh, fenced at the end, and unreadable once freed.
#pragma once
#include <sys/mman.h>

#include <cstring>

#include "state.h"

struct Memory : Object {
    char *pages, *start;
    size_t size, room;
};
inline std::map<char*, Memory*> memories;
inline std::map<std::string, long> bytes_in_use;

inline char* allocate(const char* kind, size_t size) {
    require_no_capture();
    require(size, INVALID_VALUE, "allocating nothing");
    if (size > size_t(std::max(settings[kind] - bytes_in_use[kind], 0L))) throw OUT_OF_MEMORY;
    if (settings[std::string(kind) + "_pieces"]-- <= 0) throw OUT_OF_MEMORY;
    size_t page = getpagesize();
    Memory* memory = create<Memory>(kind);
    memory->size = size, memory->room = (size + page - 1) / page * page;
    memory->pages = (char*)mmap(nullptr, memory->room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory->pages, memory->room, PROT_READ | PROT_WRITE);
    memset(memory->pages, 0xFF, memory->room);
    memory->start = memory->pages + (memory->room - size) / 16 * 16;
    bytes_in_use[kind] += size;
    memories[memory->start] = memory;
    return memory->start;
}

inline Memory* memory_at(char* address) {
    auto after = memories.upper_bound(address);
    if (after == memories.begin()) return nullptr;
    Memory* memory = (--after)->second;
    return address < memory->start + memory->size ? memory : nullptr;
}

inline Memory* range(const char* kind, char* address, size_t size) {
    Memory* memory = memory_at(address);
    require(memory && memory->is_live && memory->kind == kind, INVALID_VALUE, "a freed or unknown address");
    require(address + size <= memory->start + memory->size, INVALID_VALUE, "a range past the end");
    return memory;
}

inline void release(const char* kind, char* address) {
    require_no_capture();
    Memory* memory = range(kind, address, 0);
    require(address == memory->start, INVALID_VALUE, "freeing from the middle");
    destroy(memory);
    mmap(memory->pages, memory->room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    bytes_in_use[kind] -= memory->size;
}

inline std::vector<Object*> used_by_copy(char* device, char* host, size_t size) {
    std::vector<Object*> uses = {range("memory", device, size)};
    if (memory_at(host)) uses.push_back(range("pinned_memory", host, size));
    return uses;
}
