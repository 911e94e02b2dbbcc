"""From steps to LLVM IR for one CPU: choosing kernels, packing weights, scheduling and emitting."""
