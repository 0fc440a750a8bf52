typedef struct {
    int64_t opaque[2];
} ${name}_model;

/* Checks the CPU and the weights: the content of $name.weights, at an address that is a multiple of 64.
 * They are only ever read, and have to stay there. */
int ${name}_init(${name}_model *model, const void *weights, int64_t bytes);

/* Writes each output's shape and data, on the calling thread. The arena is working memory of the size that
 * ${name}_plan gives. It keeps nothing between runs, and runs at the same time need one each. A model that draws
 * random numbers counts its runs in `model`, so such runs need one of those each too. */
int ${name}_run_in(const ${name}_model *model, const ${name}_tensor *inputs, ${name}_tensor *outputs, void *arena, int64_t arena_bytes);
