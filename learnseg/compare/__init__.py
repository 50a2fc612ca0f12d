"""Run methods on a data set, keep the records, and report them side by side."""
