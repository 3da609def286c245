// The fused pass on the GPU: one thread for each output pixel, and a row of blocks for each frame.
// WORD is the unsigned type that carries an output value's bits. The tests compile this for the host too.

// Filled by Program.geometry().
struct Geometry {
    int source_height, source_width, depth;
    int first_row, row_step, height;
    int first_column, column_step, width;
    int hide_top, hide_bottom, hide_left, hide_right;
    int planes;
};

struct Pick {
    int frame;  // Negative for a frame of raw zeros.
    int hidden;
};

extern "C" __global__ void normalize(const unsigned char* __restrict__ frames,
                                     const Pick* __restrict__ picks,
                                     const Geometry* __restrict__ geometry,
                                     const int* __restrict__ channels,
                                     const WORD* __restrict__ table,
                                     WORD* __restrict__ out) {
    const Geometry g = *geometry;
    const int pixels = g.height * g.width;
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;

    const Pick pick = picks[blockIdx.y];
    const int y = pixel / g.width, x = pixel % g.width;
    const bool in_box = y >= g.hide_top && y < g.hide_bottom && x >= g.hide_left && x < g.hide_right;
    const bool zero = pick.frame < 0 || (pick.hidden && in_box);
    const long long row = (long long)pick.frame * g.source_height + g.first_row + y * g.row_step;
    const long long source = (row * g.source_width + g.first_column + x * g.column_step) * g.depth;

    WORD* target = out + (long long)blockIdx.y * g.planes * pixels;
    for (int plane = 0; plane < g.planes; ++plane) {
        const int value = zero ? 0 : frames[source + channels[plane]];
        target[(long long)plane * pixels + pixel] = table[plane * 256 + value];
    }
}
