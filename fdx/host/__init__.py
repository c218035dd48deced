"""Host memory: allocation, copies, sub-byte packing, and the threads that share the work."""
