"""The only code that calls NVML or CUDA, in processes that may hang or crash."""
