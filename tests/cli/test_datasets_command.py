import pytest

from learnseg.cli import main
from learnseg.datasets import DATASETS, make_shapes
from learnseg.edges import BEL
from learnseg.io import write_image


@pytest.fixture(autouse=True)
def _offline_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEARNSEG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: pytest.fail("a download began"))


def test_the_list_gives_credit_terms_and_addresses(capsys, tmp_path):
    assert main(["datasets"]) == 0
    out = capsys.readouterr().out
    for manifest in DATASETS.values():
        assert manifest.credit in out and manifest.terms in out and manifest.address in out
    assert "bsds500-published" in out and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fetch", "msrc-cows"], "projects/bmvc07/, and unpack everything in"),
        (["fetch", "zebras"], "choose from bsds500"),
        (["fetch"], "which set"),
        (["list", "--address", "x"], "only fetch"),
    ],
)
def test_errors_say_what_to_do(arguments, message, capsys):
    assert main(["datasets", *arguments]) != 0
    assert message in capsys.readouterr().err


def test_training_on_a_folder_leaves_its_test_images_alone(monkeypatch, capsys):
    for number, (image, label) in enumerate(zip(*make_shapes(3, 32), strict=True)):
        split = "train" if number else "test"
        write_image(f"mine/{split}/images/{number}.png", image)
        write_image(f"mine/{split}/labels/{number}.png", label)
    seen = []
    monkeypatch.setattr(BEL, "fit", lambda self, images, *_, **__: seen.append(len(images)))
    monkeypatch.setattr(BEL, "save", lambda *_: None)
    train = ["train", "bel-fast", "-o", "a.h5", "--dataset"]
    assert main([*train, "mine"]) == main([*train, "mine/test"]) == 0
    assert main([*train, "mine/test", "--split", "train"]) == 1
    assert seen == [2, 1] and "is not divided" in capsys.readouterr().err
