"""Support for running on a machine: devices, distributed processes, prefetching, memory, signals and progress."""

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
