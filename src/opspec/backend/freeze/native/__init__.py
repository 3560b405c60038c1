"""Machine code for this processor, which LLVM makes in memory. It computes in float32."""
