"""Every download here is from a server that the test starts."""

import hashlib
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from learnseg.cli import main
from learnseg.datasets import fetch_dataset, load_dataset, load_published_curves
from learnseg.datasets.boundary_sets import PUBLISHED
from learnseg.datasets.catalogue import MANIFESTS


@pytest.fixture
def serve(monkeypatch):
    """A function that sets the server's answer and returns its address."""
    answer = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer["meanwhile"]()
            body = answer["body"]
            body = body[self.path.rpartition("/")[2]] if isinstance(body, dict) else body
            self.send_response(answer["status"])
            self.send_header("Content-Length", len(body) + answer["unsent"])
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def set_answer(body, status=200, unsent=0, meanwhile=lambda: None):
        answer.update(body=body, status=status, unsent=unsent, meanwhile=meanwhile)
        return f"http://127.0.0.1:{server.server_port}/archive"

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield set_answer
        server.shutdown()


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(files, link=None):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        if link:
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, ".."
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@pytest.fixture(scope="module")
def roads(official_files):
    return official_files("roads")


@pytest.mark.parametrize(("name", "pack"), [("horses", tarred), ("davis", zipped)])
def test_a_good_archive_is_put_in_place_once(serve, official_files, tmp_path, name, pack):
    folder = fetch_dataset(name, tmp_path, address=serve(pack(official_files(name))))
    assert list(tmp_path.iterdir()) == [folder.parent]
    assert load_dataset(name, "test", tmp_path).images[0].shape == (8, 12, 3)
    assert fetch_dataset(name, tmp_path, address=serve(b"", 404)) == folder


def test_failures_name_their_cause_and_keep_nothing(serve, roads, tmp_path):
    last = "training/images/satImage_060.png"
    whole = tarred(roads)
    for answer, cause in [
        ((b"gone", 404), "404"),
        ((b"\n<!DOCTYPE html><form>Log in</form>",), "web page"),
        ((b"",), "not a zip"),
        ((whole[:-100], 200, 100), "IncompleteRead|cut short"),
        ((whole[:-4],), "cut short"),
        ((whole[:-8] + bytes(8),), "damaged"),
        ((zipped(roads)[:-100],), "cut short"),
        ((zipped({"other.txt": b"?"}),), "does not hold roads"),
        ((zipped({k: v for k, v in roads.items() if k != last}),), "lacks satImage_060"),
        ((zipped(roads | {last: b"not a picture"}),), r"satImage_060\.png"),
        ((zipped(roads | {"../../escaped": b"?"}),), "outside its folder"),
        ((tarred({str(tmp_path / "escaped"): b"?"}),), "outside its folder"),
    ]:
        with pytest.raises((OSError, ValueError), match=f"({cause}).*by hand"):
            fetch_dataset("roads", tmp_path, address=serve(*answer))
        assert not list(tmp_path.iterdir())


def test_a_short_count_is_refused(serve, official_files, tmp_path):
    files = {k: v for k, v in official_files("bsds500").items() if "/10007." not in k}
    with pytest.raises(ValueError, match="199 items of bsds500's train split, not 200"):
        fetch_dataset("bsds300", tmp_path, address=serve(zipped(files)))


@pytest.mark.parametrize(("name", "algorithm"), [("bsds500", "sha256"), ("cars", "md5")])
def test_the_makers_archive_must_have_its_checksum(
    serve, official_files, tmp_path, monkeypatch, name, algorithm
):
    local = replace(MANIFESTS[name], address=serve(archive := zipped(official_files(name))))
    monkeypatch.setitem(MANIFESTS, name, local)
    with pytest.raises(
        ValueError, match=f"{algorithm} checksum is .* not {local.checksum.split(':')[1]}"
    ):
        fetch_dataset(name, tmp_path)
    assert not list(tmp_path.iterdir())
    checksum = f"{algorithm}:{hashlib.new(algorithm, archive).hexdigest()}"
    monkeypatch.setitem(MANIFESTS, name, replace(local, checksum=checksum))
    assert fetch_dataset(name, tmp_path).is_dir()


def test_a_set_comes_in_scenes_and_from_a_mirror(serve, official_files, tmp_path, monkeypatch):
    files, manifest = official_files("middlebury"), MANIFESTS["middlebury"]
    answers = {f"{scene}.html": b"<html>Moved</html>" for scene in manifest.scenes} | {
        f"{scene}.zip": zipped({k: v for k, v in files.items() if k.startswith(f"{scene}/")})
        for scene in manifest.scenes
    }
    server = serve(answers)
    local = replace(manifest, address=f"{server}/SCENE.html", mirrors=[f"{server}/SCENE.zip"])
    monkeypatch.setitem(MANIFESTS, "middlebury", local)
    fetch_dataset("middlebury", tmp_path)
    assert len(load_dataset("middlebury", "test", tmp_path)) == 12


def test_the_published_curves_come_from_their_repositorys_archive(serve, tmp_path):
    top, methods = "plot-edge-pr-curves-master", PUBLISHED.members["methods"]
    files = {f"{top}/edge_eval_bsds/{name}_bdry_thr.txt": b"0.5 0.25 0.3\n" for name in methods}
    files[f"{top}/edge_eval_nyud/HED_bdry_thr.txt"] = b"0.1 0.1 0.1\n"
    assert not PUBLISHED.by_hand and PUBLISHED.address.endswith(".zip")
    fetch_dataset("bsds500-published", tmp_path, address=serve(zipped(files)))
    assert [one.tolist() for one in load_published_curves(tmp_path)["HED"]] == [[0.5], [0.25]]


def test_links_are_not_unpacked(serve, roads, tmp_path):
    fetch_dataset("roads", tmp_path, address=serve(tarred(roads | {"up/a": b"?"}, link="up")))
    assert not (tmp_path / "roads/up").is_symlink() and (tmp_path / "roads/up/a").exists()


def test_files_in_the_way_are_kept(serve, roads, tmp_path):
    notes = tmp_path / "roads/notes.txt"
    notes.parent.mkdir()
    address = serve(zipped(roads), meanwhile=lambda: notes.write_text("mine"))
    with pytest.raises(OSError, match="roads"):
        fetch_dataset("roads", tmp_path, address=address)
    with pytest.raises(FileExistsError, match="in the way"):
        fetch_dataset("roads", tmp_path, address=address)
    assert set(tmp_path.rglob("*")) == {notes.parent, notes} and notes.read_text() == "mine"


def test_the_command_fetches_and_then_notices_a_loss(serve, roads, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LEARNSEG_DATA", str(tmp_path / "new"))
    fetch = ["datasets", "fetch", "roads", "--address", serve(zipped(roads))]
    assert main(fetch) == main(["datasets", "list", "roads"]) == 0
    assert f"found   {tmp_path / 'new/roads/training'}" in capsys.readouterr().out
    (tmp_path / "new/roads/training/images/satImage_007.png").unlink()
    assert (main(["datasets"]), main(fetch)) == (0, 1)
    out, err = capsys.readouterr()
    assert "faulty" in out and "lacks satImage_007" in out and "move that folder" in err
