"""What every layer uses: pipe protocols, topology, RNG, graph traversal and collectives."""
