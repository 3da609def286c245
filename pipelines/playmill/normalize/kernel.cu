// The fused pass on the GPU: one thread for each output pixel, and a row of blocks for each frame.
// WORD is the unsigned type that carries an output value's bits. The tests compile this for the host too.

// Filled by Program.geometry().
struct Geometry {
    int source_height, source_width, depth;
    int first_row, row_step, height;
    int first_column, column_step, width;
    int planes, mixes, channels_last;
    int boxes;
};

struct Box {
    int top, bottom, left, right;
};

struct Pick {
    int frame;  // Negative for a frame of raw zeros.
    int hidden;
};

extern "C" __global__ void normalize(const unsigned char* __restrict__ frames,
                                     const Pick* __restrict__ picks,
                                     const Geometry* __restrict__ geometry,
                                     const Box* __restrict__ boxes,
                                     const int* __restrict__ channels,
                                     const int* __restrict__ pairs,
                                     const WORD* __restrict__ table,
                                     WORD* __restrict__ out) {
    const Geometry g = *geometry;
    const int pixels = g.height * g.width;
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;

    const Pick pick = picks[blockIdx.y];
    const int y = pixel / g.width, x = pixel % g.width;
    bool zero = pick.frame < 0;
    for (int i = pick.hidden ? 0 : 1; i < g.boxes; ++i)
        zero |= y >= boxes[i].top && y < boxes[i].bottom && x >= boxes[i].left && x < boxes[i].right;
    const long long row = (long long)pick.frame * g.source_height + g.first_row + y * g.row_step;
    const long long source = (row * g.source_width + g.first_column + x * g.column_step) * g.depth;
    const auto value = [&](int channel) -> int { return zero ? 0 : frames[source + channels[channel]]; };

    WORD* target = out + (long long)blockIdx.y * g.planes * pixels;
    if (g.mixes) {
        target[pixel] = table[pairs[value(0) * 256 + value(1)] + value(2)];
        return;
    }
    for (int plane = 0; plane < g.planes; ++plane) {
        const long long at = g.channels_last ? (long long)pixel * g.planes + plane : (long long)plane * pixels + pixel;
        target[at] = table[plane * 256 + value(plane)];
    }
}
