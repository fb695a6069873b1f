"""Output that the file system rejects. RLIMIT_FSIZE simulates a full disk."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from overflight.tasks.registry import OPERATIONS
from tests.support.file_size import limit_file_size


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    (tmp_path / "output").mkdir()
    return directory


@pytest.mark.parametrize("suffix", ["parquet", "parquet.gz", "csv", "csv.gz", "jsonl", "xlsx"])
def test_failed_write_is_reported_and_keeps_the_previous_file(
    overflight, temporary_directory, suffix
):
    (path := Path(f"output/sample.{suffix}")).write_text("previous")
    with limit_file_size(4096):
        result = overflight(f"sample congestion --out {path}", status=1)
    destination = "temporary files" if suffix == "xlsx" else path
    assert result.output.startswith(f"Error: cannot write {destination}")
    assert result.output.endswith(": File too large\n")
    assert [file.read_text() for file in path.parent.iterdir()] == ["previous"]
    assert not list(temporary_directory.iterdir())


def test_named_pipe_is_written_to_and_not_replaced(overflight):
    os.mkfifo(path := Path("output/pipe.csv"))
    with ThreadPoolExecutor(1) as executor:
        content = executor.submit(path.read_bytes)
        overflight(f"sample congestion --out {path}")
    overflight("sample congestion --out expected.csv")
    assert pl.read_csv(content.result()).equals(pl.read_csv("expected.csv"))
    assert path.is_fifo()


@pytest.mark.parametrize("suffix", ["json", "svg", "geojson", "csv"])
def test_failed_write_of_an_operation_leaves_no_file(overflight, suffix):
    example = OPERATIONS["contours"][1].build_example()
    pl.DataFrame(example.pop("tracks")).write_csv("tracks.csv")
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in example.items())
    with limit_file_size(16):
        result = overflight(f"contours tracks.csv {options} --out output/a.{suffix}", status=1)
    assert result.output.endswith(f"Error: cannot write output/a.{suffix}: File too large\n")
    assert not list(Path("output").iterdir())
