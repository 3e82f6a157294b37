"""From kernels to LLVM IR, for every target."""
