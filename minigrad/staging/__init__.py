"""From Python code to a graph, and the checks that say when that graph still stands for the code."""
