"""The service's queue, and its hold on a log, on each database."""

from dataclasses import replace
from datetime import timedelta

import pytest
from real_logs import SERVERS
from sample_log import FAST, exported, fill, sql

from tilewright.db import model_records, shared
from tilewright.db.errors import LogError
from tilewright.db.job_queue import OPEN, JobQueue, UnknownJobError
from tilewright.db.location import Location
from tilewright.db.shared import open_shared

pytest_plugins = ["real_logs"]


def test_a_job_that_was_cut_short_starts_again(any_log):
    with open_shared(Location.of(any_log)) as log:
        queue = JobQueue(log)
        first, skipped, last = (queue.add({"name": name}).uid for name in "abc")
        assert queue.cancel(skipped).status == "cancelled"
        started = queue.start(first)
        queue.advance(first, [{"text": "\0"}, {"text": "two"}], elapsed=1.5)
    with open_shared(Location.of(any_log)) as log:
        queue = JobQueue(log)
        assert queue.start(first) == replace(started, attempts=2, elapsed=1.5)
        queue.advance(first, [{"text": "three"}], trials=1)
        queue.end(first, "failed", [{"speedup": 1}], error="a \0 and a \udc80")
        ended, events = queue.events(first, after=1)
        assert events == [{"sequence": 2, "text": "two"}, {"sequence": 3, "text": "three"}]
        assert (ended.error, ended.reports) == (r"a \x00 and a \udc80", [{"speedup": 1}])
        assert queue.cancel(first) == ended
        assert (queue.start(skipped), queue.start(last).status) == (None, "running")
        assert queue.cancel(last).status == "running"
        assert queue.start(last) is None, "a job that was cancelled just before a kill does not resume"
        assert (queue.counts(), queue.newest(OPEN)) == ({"failed": 1, "cancelled": 2}, [])
        queue.forget_events(timedelta(days=1))
        assert len(queue.events(first)[1]) == 3
        queue.forget_events(timedelta())
        assert queue.events(first) == (ended, [])
        with pytest.raises(UnknownJobError):
            queue.get("no\0such")


def test_a_log_has_one_service_and_any_number_of_other_writers(new_log, monkeypatch):
    monkeypatch.setattr(shared, "HANDOVER_SECONDS", 0)
    db = new_log()
    with open_shared(Location.of(db)), open_shared(Location.of(new_log())):
        fill(db)
        with pytest.raises(LogError, match="another service"), open_shared(Location.of(db)):
            pass


@pytest.mark.parametrize("new_log", SERVERS, indirect=True)
def test_a_service_stays_the_only_one_when_the_server_drops_its_connections(any_log, monkeypatch):
    def drop_connections():
        others = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
        sql(any_log, f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}")

    monkeypatch.setattr(shared, "HANDOVER_SECONDS", 0)
    location = Location.of(any_log)
    with open_shared(location) as first:
        drop_connections()
        JobQueue(first).add({})
        with pytest.raises(LogError, match="another service"), open_shared(location):
            pass
        drop_connections()
        with open_shared(location) as quicker:
            JobQueue(quicker).add({})
            with pytest.raises(LogError, match="taken over"):
                JobQueue(first).add({})
    assert sql(any_log, "SELECT count(*) FROM submissions") == [(2,)]


def test_a_models_stamp_changes_whenever_its_export_does(any_log):
    with open_shared(Location.of(any_log)) as log:

        def look():
            with log.reading() as connection:
                return model_records.stamp(connection, "graph"), model_records.export(connection, "graph")

        seen = [look()]
        fill(any_log)
        seen.append(look())
        assert seen[-1][1] == exported(any_log, best=True, model="net")
        fill(any_log, model="graph", structure="unrelated", kernel="other")
        assert look() == seen[-1]
        fill(any_log, model="relative", structure="shares a kernel", trial=replace(FAST, schedule='{"tile":8}'))
        seen.append(look())
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [3, 3]
