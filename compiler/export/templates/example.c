/* Runs $name once on inputs full of ones, and prints each output's shape and first values.
 *
 *     $build
 *     ./example [$name.weights]
 */
#include <stdio.h>
#include <stdlib.h>

#include "$name.h"

static void check(int status) {
    if (status != ${NAME}_OK) {
        fprintf(stderr, "error: %s\n", ${name}_message(status));
        exit(1);
    }
}

static void *allocate(int64_t bytes) {
    void *memory = aligned_alloc(64, (size_t)(bytes / 64 + 1) * 64);
    check(memory ? ${NAME}_OK : ${NAME}_NO_MEMORY);
    return memory;
}

static int64_t elements(const ${name}_tensor *tensor) {
    int64_t count = 1;
    for (int i = 0; i < ${NAME}_MAX_RANK && tensor->shape[i] >= 0; i++) count *= tensor->shape[i];
    return count;
}

/* Where shapes depend on data, only a run finds them out. The next may draw other numbers, so it gets room to spare. */
static void grow(${name}_tensor *outputs) {
    static const int element_bytes[] = {$element_bytes};
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) {
        free(outputs[i].data);
        outputs[i].bytes = 2 * elements(&outputs[i]) * element_bytes[i];
        outputs[i].data = allocate(outputs[i].bytes);
    }
}

#define FILL(tensor, type, count, value) \
    (tensor).bytes = (count) * (int64_t)sizeof(type); \
    (tensor).data = allocate((tensor).bytes); \
    for (int64_t i = 0; i < (count); i++) ((type *)(tensor).data)[i] = (value)

#define PRINT(tensor, type, label) \
    printf("%s [", label); \
    for (int i = 0; i < ${NAME}_MAX_RANK && (tensor).shape[i] >= 0; i++) \
        printf("%s%lld", i ? ", " : "", (long long)(tensor).shape[i]); \
    printf("]"); \
    for (int i = 0; i < 4 && i < elements(&(tensor)); i++) \
        printf(" %g", (double)((type *)(tensor).data)[i]); \
    printf("\n")

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "$name.weights";
    static ${name}_tensor inputs[$input_slots], outputs[${NAME}_OUTPUTS];
$fill_inputs

$run

$print_outputs

    for (int i = 0; i < ${NAME}_INPUTS; i++) free(inputs[i].data);
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) free(outputs[i].data);
    return 0;
}
