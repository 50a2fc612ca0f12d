import json
import logging
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import cv2
import pytest

import learnseg as ls
from experiments import measuring, pages, running, tables
from learnseg.io.digests import file_digest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(f"{p.parent.name}.{p.stem}" for p in ROOT.glob("experiments/*/*.py"))
PAPERS = [name for name in SCRIPTS if name.endswith(".paper")]
INDEX = (ROOT / "experiments" / "README.md").read_text("utf-8")
# Each row's command, and its cell of records.
ROWS = dict(re.findall(r"^\| [^|]+ \| `([^`]+)` \|[^|]*\|[^|]+\| (.+) \|$", INDEX, re.MULTILINE))


def records_of(command):
    return re.findall(r"\(\.\./results/([^()]+\.json)\)", ROWS[command])


@pytest.fixture
def script(monkeypatch, caplog):
    """Run a script in this process, as `python -m` would."""

    def run(command, *options):
        name, *words = command.split()
        monkeypatch.setattr(sys, "argv", [name, *words, *map(str, options)])
        monkeypatch.delitem(sys.modules, f"experiments.{name}", raising=False)
        runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)

    caplog.set_level(logging.WARNING, "learnseg")  # So that the level is put back.
    threads = cv2.getNumThreads()
    yield run
    cv2.setNumThreads(threads)


@pytest.fixture
def repository_untouched():
    def stamps():
        folders = "results", "learnseg/shipped", "docs/results"
        return {p: p.stat().st_mtime_ns for name in folders for p in (ROOT / name).rglob("*")}

    before = stamps()
    yield
    assert stamps() == before


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_starts_without_posix_and_is_in_the_index(name, script, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    runpy.run_path(measuring.__file__)
    with pytest.raises(SystemExit, match="0"):
        script(name, "--help")
    usage = capsys.readouterr().out
    assert all(option in usage for option in ("--jobs", "--output", "--quick"))
    choices = re.search(r"\{(.+?)\}", usage)
    commands = {f"{name} {one}" for one in choices[1].split(",")} if choices else {name}
    assert commands == {command for command in ROWS if command.split()[0] == name}


def test_the_index_lists_every_record_and_only_real_scripts():
    listed = {ROOT / "results" / record for command in ROWS for record in records_of(command)}
    assert listed == set(ROOT.glob("results/*/*.json"))
    assert {command.split()[0] for command in ROWS} == set(SCRIPTS)


def test_the_docs_give_real_commands():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        pattern = r"python -m experiments\.(\w+\.\w+(?: [a-z][\w-]*)?)"
        assert set(re.findall(pattern, page.read_text("utf-8"))) <= set(ROWS), page


def test_the_tables_are_those_of_the_records():
    assert not dict(tables.stale_pages()).keys(), "run python -m experiments.tables"


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_page_is_that_of_the_records(name):
    paper = import_module(f"experiments.{name}").PAPER
    page = ROOT / "results" / paper.name / "README.md"
    text = pages.page_text(paper, running.ExperimentRun(""))
    assert page.read_text("utf-8") == text, f"run python -m experiments.{name} --reuse"
    assert set(paper.steps) <= set(ROWS)


@pytest.mark.parametrize(
    ("holds", "verdict"),
    [(True, "Yes"), ([True, False], "In part"), ([False] * 2, "No"), (None, "Not tested")],
)
def test_a_verdict_follows_its_results(holds, verdict):
    assert pages.Claim("", "", "", holds).verdict == verdict


def test_records_hold_no_path():
    for record in ROOT.glob("results/**/*.json"):
        assert not re.search(r'"(/|~|[A-Z]:\\)', record.read_text("utf-8")), record


def test_tables_and_plots_are_exported_from_records(tmp_path):
    for record in ROOT.glob("results/occlusions/davis*/*.json"):
        copy = tmp_path / "records" / record.relative_to(ROOT / "results")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(record.read_bytes())
    table = ROOT / "results" / "occlusions" / "davis.json"
    (tmp_path / "records" / "occlusions" / table.name).write_bytes(table.read_bytes())
    tables.main(["--records", str(tmp_path / "records"), "--output", str(tmp_path / "out")])
    ods = json.loads(table.read_bytes())["rows"]["occlusions"]["ODS"]
    assert f"{ods:.3f}" in (tmp_path / "out/occlusions/davis.tex").read_text("utf-8")
    assert (tmp_path / "out/occlusions/davis/curves.pdf").read_bytes().startswith(b"%PDF")


def test_only_a_full_run_with_the_default_output_writes_into_the_repository(tmp_path):
    def folders(**options):
        run = running.ExperimentRun("", **options)
        return [run.records, run.models, run.plots, run.work]

    assert folders()[:2] == [ROOT / "results", ROOT / "learnseg" / "shipped"]
    assert all(one.is_relative_to(ROOT / "results" / "quick") for one in folders(quick=True))
    assert all(one.is_relative_to(tmp_path) for one in folders(output=tmp_path))


def test_a_missing_extra_is_named(script, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "find_spec", lambda name: None if name == "transformers" else 1)
    with pytest.raises(SystemExit, match=r"\.\[deep\]"):
        script("backbones.train edges-deep", "--output", tmp_path)


def test_a_timing_on_one_thread_refuses_more(script, tmp_path):
    with pytest.raises(SystemExit, match="--jobs can only be 1"):
        script("speed.inference scaling", "--jobs", 2, "--output", tmp_path)


def test_a_child_reports_its_processor_time_or_its_error(tmp_path):
    busy = "import time\nwhile time.process_time() < 0.1: pass"
    assert measuring.run_python(busy, [], tmp_path) >= 0.1
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measuring.run_python("1 / 0", [], tmp_path)


@pytest.mark.usefixtures("data_root", "repository_untouched")
@pytest.mark.parametrize(
    "command",
    [
        "occlusions.objects video",
        "speed.boosting haar",
    ],
)
def test_a_quick_run_writes_the_records_that_the_index_names(command, script, tmp_path):
    script(command, "--quick", "--jobs", 1, "--output", tmp_path)
    assert_like_the_committed_records(command, tmp_path)


def assert_like_the_committed_records(command, tmp_path):
    for name in records_of(command):
        record = json.loads((tmp_path / "quick" / name).read_bytes())
        committed = json.loads((ROOT / "results" / name).read_bytes())
        assert record["command"] == f"python -m experiments.{command}"
        columns = [{c for row in one["rows"].values() for c in row} for one in (record, committed)]
        assert columns[0] == columns[1]
    for path in tmp_path.glob("quick/*/*/*.json"):
        committed = ROOT / "results" / path.relative_to(tmp_path / "quick")
        protocols = [json.loads(one.read_bytes())["protocol"] for one in (path, committed)]
        assert protocols[0] == protocols[1]
    for path in tmp_path.rglob("*.json"):
        text = path.read_text("utf-8")
        assert ROOT.as_posix() not in text and tmp_path.as_posix() not in text


@pytest.mark.usefixtures("data_root", "repository_untouched")
@pytest.mark.parametrize("name", PAPERS)
def test_one_command_writes_a_papers_page_and_reuses_its_records(name, script, tmp_path):
    paper, options = import_module(f"experiments.{name}").PAPER, ("--quick", "--output", tmp_path)
    script(name, *options, "--jobs", 1)
    for command in paper.steps:
        assert_like_the_committed_records(command, tmp_path)
    page = tmp_path / "quick" / paper.name / "README.md"
    text = page.read_text("utf-8")
    pictures = re.findall(r"!\[.*\]\((.+)\)", text)
    assert pictures and all((page.parent / picture).is_file() for picture in pictures)
    assert "quick trial" in text and "Not timed" not in text

    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
    page.unlink()
    script(name, *options, "--reuse")
    assert page.read_text("utf-8") == text
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


@pytest.mark.usefixtures("data_root", "repository_untouched")
def test_the_model_just_trained_is_the_one_scored(script, tmp_path):
    options = "--quick", "--jobs", 1, "--output", tmp_path
    script("bel.train edges-fast", *options)
    script("benchmark.bsds500 core", *options)
    trained, folder = tmp_path / "quick/models/edges-fast.h5", tmp_path / "quick/benchmark"
    models = json.loads((folder / "bsds500.json").read_bytes())["models"]
    assert models["edges-fast"] == file_digest(trained)
    assert models["edges"] == file_digest(ROOT / "learnseg/shipped/edges.h5")
    scored = json.loads((folder / "bsds500/edges-fast.json").read_bytes())["parameters"]
    assert scored["booster_params"] == ls.load(trained).booster_params
    assert scored["booster_params"] != ls.load("edges-fast").booster_params
