"""The experiments, by paper. README.md lists them."""
