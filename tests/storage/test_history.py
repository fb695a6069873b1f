from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from overflight.services.history_export import HistoryExporter
from overflight.storage.database import Database
from overflight.storage.history import HistoryFilter, HistoryRecord, HistoryRepository
from overflight.storage.record_ids import compute_id_bound, generate_record_id, get_record_time

START = datetime(2020, 1, 1, tzinfo=UTC)
MODELS = [("noise", "n1"), ("fuel", "f1"), ("noise", "n2"), ("noise", None), ("noise", "n1")]


def get_time(second):
    return START + timedelta(seconds=second)


def build_record(record_id, task="noise", version="n1", request=b"{}"):
    return HistoryRecord(
        record_id, task, version, "predict", 1, None, "r", None, None, request, b"{}"
    )


@pytest.fixture
def history(database_url):
    database = Database(database_url)
    yield HistoryRepository(database)
    database.close()


def test_every_filter_gives_the_same_records_in_both_directions(history):
    records = [
        build_record(compute_id_bound(get_time(n)).ljust(32, "0"), *MODELS[n % 5])
        for n in range(20)
    ]
    history.append(records)
    for task, version, since, until in product(
        [None, "noise", "fuel", "rules"],
        [None, "n1", "f1", "x"],
        [None, get_time(5)],
        [None, get_time(16)],
    ):
        filters, forward, backward = HistoryFilter(task, version, since, until), [], []
        while page := history.list_oldest(filters, forward[-1].id if forward else "", 4):
            forward += page
        while page := history.list_newest(filters, 4, backward[-1].id if backward else None):
            backward += page
        expected = [
            record
            for record in records
            if task in (None, record.task)
            and version in (None, record.version)
            and (since or START) <= get_record_time(record.id) < (until or get_time(99))
        ]
        assert forward == backward[::-1] == expected
    assert history.prune(get_time(7)) == 7
    assert history.list_oldest(HistoryFilter(), "", 99) == records[7:]


def test_a_page_of_large_records_is_limited_by_size(history):
    history.append([build_record(generate_record_id(), request=bytes(3 << 20)) for _ in range(4)])
    assert len(history.list_oldest(HistoryFilter(), "", 1000)) == 2


def test_an_export_ends_at_its_start_time(history, tmp_path):
    history.append([build_record(generate_record_id())])
    exporter = HistoryExporter(history, HistoryFilter())
    path = tmp_path / "history.csv"
    after = exporter.save_page("", path)
    history.append([build_record(generate_record_id())])
    assert len(path.read_text().splitlines()) == 2
    assert exporter.save_page(after, path) is None
