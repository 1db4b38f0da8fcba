"""From loop statements to LLVM IR text, and from that to an object file."""
