// The fused pass on the GPU: one thread for each output pixel, and a row of blocks for each frame.
// WORD is the unsigned type that carries an output value's bits. The tests compile this for the host too.

// Filled by Program.geometry().
struct Geometry {
    int source_height, source_width, depth;
    int first_row, row_step, kept_height;
    int first_column, column_step, kept_width;
    int height, width;
    int planes, third_step, channels_last;
    int red;  // Negative where no channels are colours.
    int boxes;
};

struct Box {
    int top, bottom, left, right;
};

// Filled by Picks.for_kernel(). picks.py says what the six from `down` on mean.
struct Pick {
    int frame;  // Negative for a frame of raw zeros.
    int hidden;
    int down, right, mirrored;
    int gain, luma_gain, offset;
    int planar;  // Whether the frames have the layout of planar.py.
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
    const auto within = [](int value, int last) { return value < 0 ? 0 : value > last ? last : value; };
    const int y = within(pixel / g.width - pick.down, g.height - 1);
    const int moved = within(pixel % g.width - pick.right, g.width - 1);
    const int x = pick.mirrored ? g.width - 1 - moved : moved;

    const auto recorded = [&](long long row, long long column, int channel) -> int {
        if (!pick.planar)
            return frames[(((long long)pick.frame * g.source_height + row) * g.source_width + column) * g.depth + channel];
        const long long half_width = (g.source_width + 1) / 2, quarter = (g.source_height + 1) / 2 * half_width;
        const unsigned char* planes = frames + pick.frame * 6 * quarter;
        const unsigned char* colours = planes + 4 * quarter + row / 2 * half_width + column / 2;
        const int light = planes[row * 2 * half_width + column], green = colours[0] - 128;
        return within(channel == 1 ? light + green : light - green + (1 - channel) * (colours[quarter] - 128), 255);
    };

    const auto kept = [&](long long row, long long column, int channel) -> int {
        bool zero = pick.frame < 0;
        for (int i = pick.hidden ? 0 : 1; i < g.boxes; ++i)
            zero |= row >= boxes[i].top && row < boxes[i].bottom && column >= boxes[i].left && column < boxes[i].right;
        return zero ? 0 : recorded(g.first_row + row * g.row_step, g.first_column + column * g.column_step, channel);
    };

    // In units that make a kept pixel height by width, and a resized one kept_height by kept_width.
    const auto overlap = [](long long start, long long size, long long other, long long other_size) {
        return (start + size < other + other_size ? start + size : other + other_size) - (start > other ? start : other);
    };
    const auto resized = [&](int channel) -> int {
        if (g.height == g.kept_height && g.width == g.kept_width) return kept(y, x, channel);
        const long long top = (long long)y * g.kept_height, left = (long long)x * g.kept_width;
        const long long area = (long long)g.kept_height * g.kept_width, first_column = left / g.width;
        long long total = 0;
        for (long long row = top / g.height; row * g.height < top + g.kept_height; ++row)
            for (long long column = first_column; column * g.width < left + g.kept_width; ++column)
                total += overlap(top, g.kept_height, row * g.height, g.height) *
                         overlap(left, g.kept_width, column * g.width, g.width) * kept(row, column, channel);
        return (int)((total + area / 2) / area);
    };

    int colours[3] = {};
    const bool has_colours = g.red >= 0 && pick.frame >= 0;
    if (has_colours) {
        for (int i = 0; i < 3; ++i) colours[i] = resized(i);
        const int luma = (77 * colours[g.red] + 150 * colours[1] + 29 * colours[2 - g.red] + 128) >> 8;
        for (int i = 0; i < 3; ++i)
            colours[i] = within(colours[i] * pick.gain + luma * pick.luma_gain + pick.offset, 255 << 12) >> 12;
    }
    const auto value = [&](int i) -> int { return has_colours ? colours[channels[i]] : resized(channels[i]); };

    WORD* target = out + (long long)blockIdx.y * g.planes * pixels;
    if (g.third_step) {
        target[pixel] = table[pairs[value(0) * 256 + value(1)] + value(2) * g.third_step];
        return;
    }
    for (int plane = 0; plane < g.planes; ++plane) {
        const long long at = g.channels_last ? (long long)pixel * g.planes + plane : (long long)plane * pixels + pixel;
        target[at] = table[plane * 256 + value(plane)];
    }
}
