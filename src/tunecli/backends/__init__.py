"""What differs between a CPU and a CUDA GPU, as one `Device` each, and the choice of one."""
