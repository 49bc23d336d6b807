/* Runs the network on counts.bin and writes flow.bin. On RISC-V, it writes each step's instruction
 * count to instructions.bin, and accesses the host's files through semihosting. */
#include <stdio.h>

#include "firenet.h"

static firenet_count_t counts[2 * FIRENET_SIDE * FIRENET_SIDE];
static firenet_flow_t flow[2 * FIRENET_SIDE * FIRENET_SIDE];

static uint64_t read_instruction_counter(void) {
#if defined(__riscv) && __riscv_xlen == 32
    uint32_t high, low, high_again;
    do {
        __asm__ volatile(".option push\n.option arch, +zicsr\n"
                         "csrr %0, minstreth\ncsrr %1, minstret\ncsrr %2, minstreth\n.option pop"
                         : "=r"(high), "=r"(low), "=r"(high_again)
                         :
                         : "memory");
    } while (high != high_again);
    return (uint64_t)high << 32 | low;
#else
    return 0;
#endif
}

int main(void) {
    FILE *in = fopen("counts.bin", "rb"), *out = fopen("flow.bin", "wb");
    FILE *counter_file = fopen("instructions.bin", "wb");
    if (!in || !out || !counter_file) return 1;
    firenet_reset();
    while (fread(counts, 1, sizeof counts, in) == sizeof counts) {
        uint64_t elapsed = read_instruction_counter();
        firenet_step(counts, flow);
        elapsed = read_instruction_counter() - elapsed;
        fwrite(flow, 1, sizeof flow, out);
        fwrite(&elapsed, 1, sizeof elapsed, counter_file);
    }
    return fclose(out) || fclose(counter_file);
}
