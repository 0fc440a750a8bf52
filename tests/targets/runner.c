/* Runs the export `net` on the tensors in the file `inputs`, and writes the file `outputs`.
 * Each tensor there is its bytes and its shape, as in net_tensor, and then its data. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

static void check(int status) {
    if (status) exit(fprintf(stderr, "%s\n", net_message(status)) > 0);
}

/* Not zeros, which would hide what the model fails to write. */
static void *allocate(int64_t bytes) { return memset(aligned_alloc(64, (bytes / 64 + 1) * 64), 255, bytes); }

static void *take(FILE *file, void *into, int64_t bytes) {
    if ((int64_t)fread(into, 1, bytes, file) != bytes) abort();
    return into;
}

int main(void) {
    static net_tensor inputs[NET_INPUTS + 1], outputs[NET_OUTPUTS];
    FILE *file = fopen("inputs", "rb");
    for (net_tensor *x = inputs; x < inputs + NET_INPUTS; x++) {
        take(file, &x->bytes, sizeof x->bytes);
        take(file, x->shape, sizeof x->shape);
        x->data = take(file, allocate(x->bytes), x->bytes);
    }
#ifdef FREESTANDING
    net_model *model = allocate(sizeof *model);
    void *weights = take(fopen("net.weights", "rb"), allocate(NET_WEIGHTS_BYTES), NET_WEIGHTS_BYTES);
    check(net_init(model, weights, NET_WEIGHTS_BYTES));
#else
    net_model *model;
    check(net_open(&model, "net.weights"));
#endif
    int64_t arena_bytes;
    check(net_plan(model, inputs, outputs, &arena_bytes));
    for (int i = 0; i < NET_OUTPUTS; i++) outputs[i].data = allocate(outputs[i].bytes);
#ifdef FREESTANDING
    check(net_run_in(model, inputs, outputs, allocate(arena_bytes), arena_bytes));
#else
    for (int i = 0; i < 3; i++) check(net_run(model, inputs, outputs)); /* The pool's workers may miss the first. */
#endif
    file = fopen("outputs", "wb");
    for (net_tensor *y = outputs; y < outputs + NET_OUTPUTS; y++) {
        fwrite(&y->bytes, 1, sizeof y->bytes, file);
        fwrite(y->shape, 1, sizeof y->shape, file);
        fwrite(y->data, 1, y->bytes, file);
    }
    return fclose(file);
}
