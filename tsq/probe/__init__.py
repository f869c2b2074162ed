"""The only code that calls NVML, in a process that may hang or crash."""
