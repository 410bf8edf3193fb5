"""The stand-in array, which records what a function does to it as a graph, and a graph's stored form."""
