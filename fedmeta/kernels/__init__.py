"""The arithmetic of the fast path: compiled for the CPU, and in plain torch for any other device."""
