    ${name}_model *model;
    check(${name}_open(&model, path));
    check(${name}_plan(model, inputs, outputs, NULL));
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) outputs[i].data = allocate(outputs[i].bytes);
    int status;
    while ((status = ${name}_run(model, inputs, outputs)) == ${NAME}_SMALL_BUFFER) grow(outputs);
    check(status);
    ${name}_close(model);
