"""Offers task-spooler's command line, as a thin layer over the client.

It has two dialects: `tsq-tsp` speaks Debian's task-spooler, and `tsq-ts` speaks the GPU fork.
Wherever a flag is called `fork`, it is true for the GPU fork.
"""
