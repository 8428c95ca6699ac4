// Just enough of CUDA C for g++ to compile Adamas's kernels. Blocks run one at a time.
#include <utility>

#include "kernel.h"

static Machine* machine;

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() machine->barrier(__LINE__)
#define blockIdx machine->block
#define threadIdx machine->thread
#define fmaf __builtin_fmaf
#define fabsf __builtin_fabsf
#define sqrtf __builtin_sqrtf
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))

template <class T> struct alignas(4 * sizeof(T)) Vector {
    T x, y, z, w;
    Vector() = default;
    Vector(const Vector& other) { *this = other; }
    void operator=(const Vector& other) {
        volatile unsigned long addresses = (unsigned long)this | (unsigned long)&other;
        if (addresses % sizeof(Vector)) machine->misaligned();
        x = other.x, y = other.y, z = other.z, w = other.w;
    }
};
using float4 = Vector<float>;
using int4 = Vector<int>;
using uint4 = Vector<unsigned>;
using uchar4 = Vector<unsigned char>;

template <auto function> struct Entry;
template <class... Arguments, void (*function)(Arguments...)> struct Entry<function> {
    static constexpr bool is_pointer[] = {(sizeof(Arguments) == 8)...};
    template <std::size_t... i> static void call(void** arguments, std::index_sequence<i...>) {
        function(*(Arguments*)arguments[i]...);
    }
    static void run(Machine* given, void** arguments) {
        machine = given;
        call(arguments, std::index_sequence_for<Arguments...>());
    }
    static constexpr Kernel kernel(unsigned threads) { return {run, threads, sizeof...(Arguments), is_pointer}; }
};
#define EXPORT(name, threads) extern "C" { Kernel emulated_##name = Entry<name>::kernel(threads); }
