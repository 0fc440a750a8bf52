typedef struct ${name}_model ${name}_model;

/* Checks the CPU, and reads and checks the file $name.weights. After an error, `*model` is null. */
int ${name}_open(${name}_model **model, const char *weights_path);

/* Writes each output's shape and data. Many threads may run one model at once. */
int ${name}_run(${name}_model *model, const ${name}_tensor *inputs, ${name}_tensor *outputs);

/* The same. A long run calls `stop` a few times a second, and ends with ${NAME}_STOPPED unless that returns 0. */
int ${name}_run_until(${name}_model *model, const ${name}_tensor *inputs, ${name}_tensor *outputs, int (*stop)(void));

/* Frees the weights and the working memory. Null is allowed. */
void ${name}_close(${name}_model *model);
