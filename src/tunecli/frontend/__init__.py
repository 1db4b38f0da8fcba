"""What a workload file sees, and the loading of such a file."""
