// Running a kernel. Each thread of a block is a fiber, which runs as far as the next barrier.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include "kernel.h"
#include "state.h"

namespace grid {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 256 << 10;
constexpr int RETURNED = -1, MISALIGNED = -2;  // Where a thread has stopped, if not at a barrier's line.

inline jmp_buf scheduler, fibers[MOST_THREADS];
inline bool is_started[MOST_THREADS];
inline int stopped_at;
inline const Kernel* kernel;
inline void** arguments;

inline void pause(int where);
inline Machine machine = {{}, {}, pause, [] { pause(MISALIGNED); }};

// Only a fiber's start goes through ucontext, whose every switch is a system call.
inline void pause(int where) {
    stopped_at = where;
    if (!_setjmp(fibers[machine.thread.x])) _longjmp(scheduler, 1);
}

inline void fiber() {
    for (;;) kernel->run(&machine, arguments), pause(RETURNED);
}

inline int resume(unsigned thread) {
    machine.thread.x = thread;
    if (_setjmp(scheduler)) return stopped_at;
    if (is_started[thread]) _longjmp(fibers[thread], 1);
    is_started[thread] = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = new char[STACK_BYTES], start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fiber, 0);
    return setcontext(&start);
}

inline void fault_unless(bool holds, Status status, const char* rule) {
    if (!holds) sticky = status;
    require(holds, status, rule);
}

inline void run(const Kernel* given, unsigned blocks, unsigned threads, std::vector<unsigned long> values) {
    std::vector<void*> addresses;
    for (auto& value : values) addresses.push_back(&value);
    kernel = given, arguments = addresses.data();
    for (machine.block.x = 0; machine.block.x < blocks; machine.block.x++)
        for (int first = 0; first != RETURNED;)
            for (unsigned thread = 0; thread < threads; thread++) {
                int place = resume(thread);
                if (thread == 0) first = place;
                fault_unless(place != MISALIGNED, MISALIGNED_ADDRESS, "a misaligned vector");
                fault_unless(place == first, LAUNCH_FAILED, "a barrier that only some threads reach");
            }
}

}  // namespace grid
