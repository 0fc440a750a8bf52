/* Times an export named `model` as bench/probe.py times a Python engine, and prints the median seconds of a run.
 *
 *     timer SECONDS WARM_UP_SECONDS LEAST_RUNS
 *
 * It reads model.weights and inputN, and writes outputN. Each input's file starts with MODEL_MAX_RANK sizes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

#define MOST_RUNS 1000000

static model_model *model;
static model_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
static double times[MOST_RUNS];

static void check(int status) {
    if (status != MODEL_OK) {
        fprintf(stderr, "%s\n", model_message(status));
        exit(1);
    }
}

static FILE *numbered(const char *stem, int number, const char *mode) {
    char path[32];
    snprintf(path, sizeof path, "%s%d", stem, number);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

static void read_input(int number) {
    model_tensor *input = &inputs[number];
    FILE *file = numbered("input", number, "rb");
    fseek(file, 0, SEEK_END);
    long size = ftell(file);
    rewind(file);
    input->data = malloc(size);
    if (fread(input->shape, sizeof input->shape, 1, file) == 1) input->bytes = fread(input->data, 1, size, file);
    fclose(file);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int timed_runs(int least, double seconds) {
    int count = 0;
    for (double deadline = now() + seconds; count < MOST_RUNS && (count < least || now() < deadline); count++) {
        double begun = now();
        check(model_run(model, inputs, outputs));
        times[count] = now() - begun;
    }
    return count;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    check(model_open(&model, "model.weights"));
    for (int i = 0; i < MODEL_INPUTS; i++) read_input(i);
    check(model_plan(model, inputs, outputs, NULL));
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i].data = malloc(outputs[i].bytes);

    timed_runs(2, atof(argv[2]));
    int count = timed_runs(atoi(argv[3]), atof(argv[1]));
    qsort(times, count, sizeof *times, ascending);
    printf("%.9f\n", (times[(count - 1) / 2] + times[count / 2]) / 2);

    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        FILE *file = numbered("output", i, "wb");
        fwrite(outputs[i].data, 1, outputs[i].bytes, file);
        fclose(file);
    }
    model_close(model);
    return 0;
}
