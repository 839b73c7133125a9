"""Cap GPUs through NVML, on this machine or over SSH."""
