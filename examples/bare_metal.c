/* A classifier with no C library: its weights are linked into the program, and all its memory is static.
 * The model takes float[1, 16], and gives float[1, 10]. Your board's start-up code calls main.
 *
 *     tilewright export model.onnx -o . --name net --target riscv64-v --freestanding
 *     riscv64-linux-gnu-gcc -ffreestanding -nostdlib -static -I. start.s bare_metal.c net.o -o firmware
 */
#include "net.h"

__asm__(".pushsection .rodata\n.balign 64\nweights: .incbin \"net.weights\"\n.popsection");
extern const char weights[];

static _Alignas(64) char arena[1 << 16]; /* net_plan says how much it takes. With less, net_run_in refuses. */
static float readings[16], scores[10];
static net_tensor input = {readings, sizeof readings, {1, 16}}, output = {scores, sizeof scores, {0}};

/* Returns the best class, or minus an error code. */
int main(void) {
    net_model model;
    for (int i = 0; i < 16; i++) readings[i] = i / 16.0f;

    int status = net_init(&model, weights, NET_WEIGHTS_BYTES);
    if (status == NET_OK) status = net_run_in(&model, &input, &output, arena, sizeof arena);
    if (status != NET_OK) return -status;

    int best = 0;
    for (int i = 1; i < 10; i++)
        if (scores[i] > scores[best]) best = i;
    return best;
}
