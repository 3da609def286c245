// Just enough of CUDA to run a kernel on the host, one thread after another.
#include <cstddef>
#include <utility>

#define __global__

struct Index {
    unsigned x, y;
};
static thread_local Index blockIdx, blockDim, threadIdx;

template <typename... Pointers, std::size_t... I>
void call(void (*kernel)(Pointers...), void** arguments, std::index_sequence<I...>) {
    kernel(static_cast<Pointers>(arguments[I])...);
}

// False if the kernel takes another number of arguments.
template <typename... Pointers>
bool run_grid(void (*kernel)(Pointers...), Index grid, unsigned threads, void** arguments, unsigned count) {
    if (count != sizeof...(Pointers)) return false;
    blockDim = {threads, 1};
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
                call(kernel, arguments, std::index_sequence_for<Pointers...>());
    return true;
}

#define EXPORT_LAUNCH(kernel)                                                                            \
    extern "C" bool launch(unsigned x, unsigned y, unsigned threads, void** arguments, unsigned count) { \
        return run_grid(kernel, {x, y}, threads, arguments, count);                                      \
    }
