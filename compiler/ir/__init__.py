"""The intermediate representations: sizes, elements, graphs, kernels, programs and loops."""
