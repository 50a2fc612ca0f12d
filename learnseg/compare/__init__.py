"""Run methods on a data set, keep the records, and report them side by side."""

from learnseg.compare.curves import plot_precision_recall
from learnseg.compare.methods import sweep
from learnseg.compare.report import Report
from learnseg.compare.runner import ComparisonError, compare_methods
from learnseg.compare.runs import Run
from learnseg.compare.tasks import TASKS, Task

__all__ = [
    "TASKS",
    "ComparisonError",
    "Report",
    "Run",
    "Task",
    "compare_methods",
    "plot_precision_recall",
    "sweep",
]
