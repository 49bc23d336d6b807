/* An int8 spiking FireNet in C99, with no library, no heap and no floats.
 *
 * A layer lists the spikes of three rows at a time, in the order of its weights. The spikes around
 * a pixel are then three runs of those lists. A pixel with none, and no voltage, is skipped.
 */
#include "firenet.h"

#include "firenet_model.h"

#define SIDE FIRENET_SIDE
#define PIXELS (SIDE * SIDE)
#define WORDS (CHANNELS / 4)
#define MAX_PACKED_SPIKES 257 /* the sum of this many bytes always fits in 16 bits */

/* A pixel's sums stay in registers if their loops are unrolled, and not inlined. */
#if defined(__clang__) || __GNUC__ >= 8
#define UNROLLED _Pragma("GCC unroll 32")
#define NOINLINE __attribute__((noinline))
#else
#define UNROLLED
#define NOINLINE
#endif

typedef struct {
    uint16_t starts[SIDE + 3]; /* index of the first spike of columns -1 to SIDE, then the end */
    offset_t spikes[SIDE * CHANNELS * (RECURRENT_LAYERS ? 2 : 1)]; /* byte offsets of weights */
} row_t;

static uint32_t voltages[LAYERS][PIXELS][WORDS]; /* an int8_t for each channel */
static mask_t planes[1 + RECURRENT_LAYERS][PIXELS];
static row_t rows[3];
static uint8_t dither;

/* Uses a de Bruijn sequence, since small cores have no instruction for it. */
static inline uint32_t find_lowest_bit(uint32_t mask) {
    static const uint8_t bits[32] = {0,  1,  28, 2,  29, 14, 24, 3, 30, 22, 20, 15, 25, 17, 4,  8,
                                     31, 27, 13, 23, 21, 19, 16, 7, 26, 12, 18, 6,  11, 5,  10, 9};
    return bits[(uint32_t)((mask & (0u - mask)) * 0x077CB531u) >> 27];
}

/* `input` and `recurrent` are the row's masks, or null where it has none. */
static void list_row(row_t *row, const mask_t *input, const mask_t *recurrent, uint32_t sources) {
    offset_t *next = row->spikes;
    for (uint32_t x = 0; x < SIDE; x++) {
        const uint32_t first = (x + 1) * sources, first_recurrent = first + sources - CHANNELS;
        for (uint32_t mask = input ? input[x] : 0; mask; mask &= mask - 1)
            *next++ = (offset_t)((first + find_lowest_bit(mask)) * CHANNELS);
        for (uint32_t mask = recurrent ? recurrent[x] : 0; mask; mask &= mask - 1)
            *next++ = (offset_t)((first_recurrent + find_lowest_bit(mask)) * CHANNELS);
        row->starts[x + 2] = (uint16_t)(next - row->spikes);
    }
    row->starts[SIDE + 2] = row->starts[SIDE + 1];
}

/* Adds the weights of the `spikes` around column x. One 32-bit addition serves two channels. */
NOINLINE static void add_spikes(const layer_t *layer, row_t *const window[3], uint32_t x,
                                int32_t spikes, int32_t current[CHANNELS]) {
    const uintptr_t first = (uintptr_t)layer->weights; /* integer: offsets can be negative */
    const uint32_t column_bytes = (uint32_t)layer->sources * CHANNELS;
    uint32_t even[WORDS] = {0}, shifted[WORDS] = {0};
    int32_t capacity = MAX_PACKED_SPIKES, row = 0;
    const offset_t *spike = window[0]->spikes + window[0]->starts[x];
    for (;;) {
        const offset_t *end = window[row]->spikes + window[row]->starts[x + 3];
        const uintptr_t weights = first + (3 * (uintptr_t)row - x) * column_bytes;
        capacity -= (int32_t)(end - spike);
        if (capacity < 0) break;
        for (; spike != end; spike++) {
            const uint32_t *words = (const uint32_t *)(weights + *spike);
            UNROLLED for (int i = 0; i < WORDS; i++) {
                even[i] += words[i] & 0x00FF00FFu;
                shifted[i] += words[i] >> 8;
            }
        }
        if (++row == 3) break;
        spike = window[row]->spikes + window[row]->starts[x];
    }
    UNROLLED for (int i = 0; i < WORDS; i++) {
        /* `shifted` holds the odd channels, and between them the upper sum of `even`. */
        const uint32_t odd = shifted[i] - (even[i] >> 16 << 8);
        current[4 * i] = (int32_t)(even[i] & 0xFFFF) - 128 * spikes;
        current[4 * i + 1] = (int32_t)(odd & 0xFFFF) - 128 * spikes;
        current[4 * i + 2] = (int32_t)(even[i] >> 16) - 128 * spikes;
        current[4 * i + 3] = (int32_t)(odd >> 16) - 128 * spikes;
    }
    for (; row < 3; row++) { /* fallback: too many spikes for the packed sums */
        for (uint32_t n = window[row]->starts[x]; n < window[row]->starts[x + 3]; n++) {
            const uint32_t offset = (3 * (uint32_t)row - x) * column_bytes + window[row]->spikes[n];
            UNROLLED for (uint32_t c = 0; c < CHANNELS; c++)
                current[c] += (int32_t)(layer->weights[offset / 4 + c / 4] >> c % 4 * 8 & 255);
        }
    }
}

/* Adds the weights of the events around a pixel, and returns whether there are any. */
NOINLINE static int add_events(const uint8_t *counts, int32_t x, int32_t y,
                               int32_t current[CHANNELS]) {
    int has_events = 0;
    for (int32_t row = y ? -1 : 0; row <= (y + 1 < SIDE); row++) {
        for (int32_t column = x ? -1 : 0; column <= (x + 1 < SIDE); column++) {
            const uint8_t *pixel = counts + (y + row) * SIDE + x + column;
            const int8_t *weights = input_weights + (3 * row + column + 4) * 2 * CHANNELS;
            UNROLLED for (int on = 0; on < 2; on++) {
                int32_t count = pixel[on * PIXELS];
                if (!count) continue;
                count = count < MAX_COUNT ? count : MAX_COUNT;
                UNROLLED for (int c = 0; c < CHANNELS; c++)
                    current[c] += count * weights[on * CHANNELS + c];
                has_events = 1;
            }
        }
    }
    return has_events;
}

/* Requires an arithmetic right shift of negative values, as all common compilers provide. */
NOINLINE static mask_t update_neurons(const neuron_t *neurons, const int32_t current[CHANNELS],
                                      int8_t *voltage, int32_t rounding) {
    uint32_t mask = 0;
    UNROLLED for (int c = 0; c < CHANNELS; c++) {
        int32_t potential = neurons[c].gain * current[c];
        if (voltage[c] != SPIKED) potential += neurons[c].leak * voltage[c];
        if (potential > neurons[c].threshold * 256) {
            mask |= (uint32_t)1 << c;
            potential = SPIKED;
        } else {
            potential = (potential + rounding) >> 8;
            if (potential < -128) potential = -128;
        }
        voltage[c] = (int8_t)potential;
    }
    return (mask_t)mask;
}

/* A row is listed before any of it is overwritten, so `input` may be the layer's own plane. */
static void run_layer(int index, const uint8_t *counts, const mask_t *input) {
    const layer_t *layer = &layers[index];
    mask_t *output = planes[layer->plane];
    const mask_t *recurrent = layer->plane ? output : 0;
    const int32_t rounding = dither;
    row_t *window[3] = {rows, rows + 1, rows + 2};
    list_row(window[1], 0, 0, 0);
    list_row(window[2], input, recurrent, layer->sources);
    for (int32_t y = 0; y < SIDE; y++) {
        const int32_t below = y + 1 < SIDE ? (y + 1) * SIDE : 0;
        row_t *recycled = window[0];
        window[0] = window[1], window[1] = window[2], window[2] = recycled;
        list_row(recycled, input && below ? input + below : 0,
                 recurrent && below ? recurrent + below : 0, layer->sources);
        for (int32_t x = 0; x < SIDE; x++) {
            uint32_t *voltage = voltages[index][y * SIDE + x];
            int32_t current[CHANNELS], spikes = 0;
            UNROLLED for (int row = 0; row < 3; row++)
                spikes += window[row]->starts[x + 3] - window[row]->starts[x];
            uint32_t active = (uint32_t)spikes;
            if (spikes) {
                add_spikes(layer, window, (uint32_t)x, spikes, current);
            } else {
                UNROLLED for (int c = 0; c < CHANNELS; c++) current[c] = 0;
                UNROLLED for (int i = 0; i < WORDS; i++) active |= voltage[i];
            }
            if (counts) active |= (uint32_t)add_events(counts, x, y, current);
            output[y * SIDE + x] =
                active ? update_neurons(layer->neurons, current, (int8_t *)voltage, rounding) : 0;
        }
    }
}

static inline int16_t compute_tanh(int32_t sum) {
    const int32_t size = sum < 0 ? -sum : sum, x = size < TANH_LIMIT ? size : TANH_LIMIT;
    const int16_t *knot = tanh_knots + (x >> TANH_SHIFT);
    const int32_t y = knot[0] + ((knot[1] - knot[0]) * (x % (1 << TANH_SHIFT)) >> TANH_SHIFT);
    return (int16_t)(sum < 0 ? -y : y);
}

void firenet_step(const firenet_count_t *counts, firenet_flow_t *flow) {
    const mask_t *spikes = 0;
    for (int index = 0; index < LAYERS; index++) {
        run_layer(index, index ? 0 : counts, spikes);
        spikes = planes[layers[index].plane];
    }
    for (int32_t pixel = 0; pixel < PIXELS; pixel++) {
        int32_t u = head_bias[0], v = head_bias[1];
        for (uint32_t mask = spikes[pixel]; mask; mask &= mask - 1) {
            const int8_t *weights = head_weights + 2 * find_lowest_bit(mask);
            u += weights[0], v += weights[1];
        }
        flow[pixel] = compute_tanh(u), flow[PIXELS + pixel] = compute_tanh(v);
    }
    dither = (uint8_t)(dither + DITHER_STEP);
}

void firenet_reset(void) {
    /* Without `volatile`, compilers would call memset, which needs a library. */
    volatile uint8_t *bytes = (uint8_t *)voltages;
    for (uint32_t i = 0; i < sizeof voltages; i++) bytes[i] = 0;
    bytes = (uint8_t *)planes;
    for (uint32_t i = 0; i < sizeof planes; i++) bytes[i] = 0;
    dither = 0;
}
