"""Starting replicas, connecting them, and watching over their collectives."""
