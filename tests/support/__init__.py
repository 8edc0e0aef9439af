"""Test support shared with the benchmarks: a GenTL camera, a broker, simulated scenes and the installed command."""
