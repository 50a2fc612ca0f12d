import pytest

from learnseg.io import atomic_write, check_writable


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a", "w") as stream:
        stream.write("new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_permissions_are_the_usual_ones_or_the_old_ones(tmp_path):
    (tmp_path / "usual").touch()
    (tmp_path / "private").touch(0o600)
    for name in ("deep/er/new", "private"):
        with atomic_write(tmp_path / name) as stream:
            stream.write(b"x")
    assert (tmp_path / "deep/er/new").stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_checking_finds_obstacles_and_leaves_nothing(tmp_path):
    check_writable(tmp_path / "new" / "a")
    assert not list(tmp_path.iterdir())
    with pytest.raises(OSError, match="is a folder"):
        check_writable(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot write"):
        check_writable(tmp_path / "file" / "a")
