"""The commands. Each imports its implementation only when it runs, which keeps `--help` fast."""
