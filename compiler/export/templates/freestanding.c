    /* Only this example uses the C library. On a board, the weights lie in flash and the arena is a static array. */
    void *weights = allocate(${NAME}_WEIGHTS_BYTES);
    FILE *file = fopen(path, "rb");
    check(file ? ${NAME}_OK : ${NAME}_UNREADABLE_WEIGHTS);
    int64_t weights_bytes = (int64_t)fread(weights, 1, ${NAME}_WEIGHTS_BYTES, file), arena_bytes;
    fclose(file);

    ${name}_model model;
    check(${name}_init(&model, weights, weights_bytes));
    check(${name}_plan(&model, inputs, outputs, &arena_bytes));
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) outputs[i].data = allocate(outputs[i].bytes);
    void *arena = allocate(arena_bytes);
    int status;
    while ((status = ${name}_run_in(&model, inputs, outputs, arena, arena_bytes)) == ${NAME}_SMALL_BUFFER ||
           status == ${NAME}_NO_MEMORY) {
        if (status == ${NAME}_SMALL_BUFFER) {
            grow(outputs);
        } else {
            arena_bytes = 2 * *(int64_t *)arena;
            free(arena);
            arena = allocate(arena_bytes);
        }
    }
    check(status);
    free(arena);
    free(weights);
