"""The machine and the job: devices, processes, prefetching, memory, signals and progress."""

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
