import errno
import os

import pytest

from common.errors import PlenorigError
from common.storage import (
    read_document,
    require_free,
    validate_output_path,
    write_directory_atomically,
    write_document,
    write_file_atomically,
)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_scratch(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_file_atomically(path, overwrite=True) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_folder_is_replaced_only_when_asked_and_only_if_it_is_ours(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "holiday.jpg").write_text("precious")
    for overwrite, complaint in ((False, "already exists"), (True, "not an earlier result")):
        with (
            pytest.raises(PlenorigError, match=complaint),
            write_directory_atomically(out, overwrite=overwrite, marker="ours"),
        ):
            pass
    (out / "ours").touch()
    with write_directory_atomically(out, overwrite=True, marker="ours") as scratch:
        (scratch / "new").touch()
    assert [path.relative_to(tmp_path).as_posix() for path in sorted(tmp_path.rglob("*"))] == [
        "out",
        "out/new",
    ]


@pytest.mark.parametrize("writer", [write_file_atomically, write_directory_atomically])
def test_only_files_and_folders_are_ever_replaced(tmp_path, writer):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(PlenorigError, match="device, pipe or socket"), writer(pipe, overwrite=True):
        pass
    assert pipe.is_fifo()


@pytest.mark.parametrize("writer", [write_file_atomically, write_directory_atomically])
def test_a_full_disk_is_reported_under_the_results_own_name(tmp_path, writer):
    with pytest.raises(PlenorigError) as refusal, writer(tmp_path / "out"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert str(refusal.value) == f"cannot write {tmp_path / 'out'}: No space left on device"
    assert not list(tmp_path.iterdir())


def test_a_read_only_place_is_refused_before_any_work(tmp_path, monkeypatch):
    """The superuser may write anywhere, so the system's answer is stood in for."""
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path.resolve())
    with pytest.raises(PlenorigError, match=f"cannot write .*rig.json: .*{tmp_path.name} is read-only"):
        require_free(tmp_path / "new" / "rig.json", overwrite=False)


def test_an_output_may_not_swallow_its_input(tmp_path):
    with pytest.raises(PlenorigError, match="would replace the input"):
        validate_output_path(tmp_path / "scene" / "views", tmp_path / "scene")


def test_documents_are_checked_for_kind_and_version(tmp_path):
    path = tmp_path / "a.json"
    write_document(path, "rig", 2, {"name": "Zürich"})
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())  # As Notepad saves it.
    assert read_document(path, "rig", 2)["name"] == "Zürich"
    with pytest.raises(PlenorigError, match="upgrade"):
        read_document(path, "rig", 1)
    with pytest.raises(PlenorigError, match="not a Plenorig take"):
        read_document(path, "take", 2)
