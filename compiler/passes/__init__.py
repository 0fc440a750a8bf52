"""From a graph to the kernels that compute it."""
