"""From a graph to a program of kernels: simplify, fuse, lay out, schedule. Loops have passes of their own."""
