"""A report with pictures for each few-label task. They go into work/, as the data has its terms."""

import learnseg as ls
from experiments.few_labels import instances
from experiments.few_labels.peers import trained_forest, trained_unet
from experiments.running import main
from learnseg.datasets.few_labels import FEW_LABEL_TASKS


def trained(run, task, split):
    train = run.data(task, split)
    model = ls.SemanticSegmenter(effort=0.01 if run.quick else 1, n_jobs=run.jobs)
    return model.fit(train.images, train.labels, train.ignore)


def write(run, name, task, methods):
    folder, test = run.work / "few-labels" / f"{name}-{task}", run.data(f"few-{name}", "test")
    print(ls.compare_methods(methods, test, task=task, output=folder, n_jobs=run.jobs))
    print(f"Wrote {folder / 'report.html'}")


def reports(run):
    for task in FEW_LABEL_TASKS[-3:-2] if run.quick else FEW_LABEL_TASKS:
        name, methods = task.removeprefix("few-"), {"U-Net, masks": trained_unet(run, task)}
        for labels, split in ("masks", "train"), ("strokes", "strokes"):
            for method, train in ("SemanticSegmenter", trained), ("Forest", trained_forest):
                methods[f"{method}, {labels}"] = train(run, task, split)
        write(run, name, "classes", methods)
        if name in instances.TASKS:
            methods = {"InstanceSegmenter": instances.trained(run, name)}
            write(run, name, "instances", methods | dict(instances.peers(run, name)))


if __name__ == "__main__":
    main(__doc__, reports)
