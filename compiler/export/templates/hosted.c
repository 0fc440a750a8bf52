    ${name}_model *model;
    check(${name}_open(&model, path));
    check(${name}_plan(model, inputs, outputs, NULL));
    for (int i = 0; i < ${NAME}_OUTPUTS; i++) outputs[i].data = allocate(outputs[i].bytes);
    check(${name}_run(model, inputs, outputs));
    ${name}_close(model);
