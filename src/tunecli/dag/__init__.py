"""What is computed: tensors, computes and reducers, the graph that they form, and its JSON."""
