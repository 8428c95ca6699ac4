// What passes between the stand-in driver and kernels that g++ has compiled.
#pragma once

struct Dim { unsigned x; };

// The driver's side of a running kernel. Neither function returns to a thread that has faulted.
struct Machine {
    Dim block, thread;
    void (*barrier)(int line);
    void (*misaligned)();
};

struct Kernel {
    void (*run)(Machine*, void** arguments);
    unsigned most_threads, argument_count;
    const bool* is_pointer;  // Or else it has 32 bits.
};
