"""`learnseg datasets`."""

from enum import StrEnum
from typing import Annotated

import typer


class Action(StrEnum):
    LIST = "list"
    FETCH = "fetch"


def datasets(
    action: Annotated[
        Action, typer.Argument(metavar="[list|fetch]", help="What to do.")
    ] = Action.LIST,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A data set such as bsds500.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch from this copy of the archive.")
    ] = None,
) -> None:
    """List the public data sets, or download one into $LEARNSEG_DATA."""
    from learnseg.datasets import fetch_dataset

    if action is Action.LIST:
        if address:
            raise typer.BadParameter("only fetch takes it", param_hint="--address")
        _list(name)
    elif name is None:
        raise typer.BadParameter("say which set to fetch; `learnseg datasets` lists them")
    else:
        print(f"{name} is in {fetch_dataset(name, address=address)}")


def _list(name: str | None) -> None:
    from learnseg.datasets.catalogue import MANIFESTS, find_manifest
    from learnseg.datasets.fetching import find_fault
    from learnseg.datasets.manifest import data_root, find_folder

    manifests = [find_manifest(name)] if name else MANIFESTS.values()
    top = data_root()
    print(f"Looking under {top}")
    for manifest in manifests:
        if (folder := find_folder(manifest, top)) is None:
            state, detail = "missing", manifest.instructions(top)
        elif fault := find_fault(manifest, folder):
            state, detail = "faulty", fault
        else:
            state, detail = "found", str(folder)
        splits = ", ".join(f"{split} {size}" for split, size in manifest.sizes.items())
        lines = {
            state: detail,
            "splits": splits,
            "credit": manifest.credit,
            "terms": manifest.terms,
        }
        print(f"\n{manifest.name}: {manifest.title}")
        for heading, text in lines.items():
            if text:
                print(f"  {heading:8}{text}")
