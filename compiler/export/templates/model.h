/* The model $name, compiled by Tilewright.
 * Target: $target.
 * $provenance
 *
$tensors
 *
 * Every function that returns an int returns ${NAME}_OK or an error, and none prints or exits.
 */
#ifndef ${NAME}_H_INCLUDED
#define ${NAME}_H_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_INPUTS $inputs
#define ${NAME}_OUTPUTS $outputs
#define ${NAME}_MAX_RANK $max_rank
#define ${NAME}_THREADS $threads
#define ${NAME}_WEIGHTS_BYTES $weights_bytes

/* ${NAME}_BAD_VALUE is the first of several statuses, one for each check in the model. */
enum {
$statuses
};

/* Elements in row-major order, aligned to their size. A bool or a 4-bit integer takes a byte. */
typedef struct {
    void *data;
    int64_t bytes; /* How many there are at `data`. */
    int64_t shape[${NAME}_MAX_RANK]; /* Beyond the rank, an input's is ignored and an output's is set to -1. */
} ${name}_tensor;

$functions
/* From the inputs' shapes, sets each output's shape and bytes. Unless `arena_bytes` is null, it receives how much
 * working memory a run takes. */
int ${name}_plan(const ${name}_model *model, const ${name}_tensor *inputs, ${name}_tensor *outputs, int64_t *arena_bytes);

/* What a status means. The text is static. */
const char *${name}_message(int status);

#ifdef __cplusplus
}
#endif

#endif
