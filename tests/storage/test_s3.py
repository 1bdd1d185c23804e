"""Input, models, checkpoints and exports on a real S3 server."""

import errno
import io
import json
import logging
import os
import shutil
import subprocess
import sys
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3fs import S3FileSystem

import raysgns
from raysgns.data.opening import open_sources
from raysgns.data.source import Span, Split, read_splits
from raysgns.data.tables.parquet import Reader as ParquetReader
from raysgns.driver import starting
from raysgns.errors import InputError, ModelError
from raysgns.files.listing import list_files
from raysgns.files.location import Location
from raysgns.options.config import Config
from raysgns.storage import lease
from raysgns.storage.writer import Writer
from tests.data.events.logs import EVENTS, planted_log
from tests.s3 import BUCKET, READER, s3_server
from tests.stores import overtake_after_checks
from tests.support import QUICK, counts, fingerprint, run_cli, topic_table, train, update


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    if not (program := shutil.which("weed")):
        pytest.skip("there is no S3 server to test against: put `weed` (seaweedfs, from conda-forge) on PATH")
    with s3_server(program, tmp_path_factory.mktemp("s3")) as options:
        yield options


@pytest.fixture(scope="module")
def other_client(options):
    """Shares no cache with the client that raysgns uses, so it acts as another process would."""
    return S3FileSystem(**options, skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def root():
    return f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def text(root, corpus, other_client):
    for path in corpus.iterdir():
        other_client.pipe_file(f"{root}/text/{path.name}", path.read_bytes())
    return f"{root}/text"


def upload(client, url, table, **writer_options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **writer_options)
    client.pipe_file(url, sink.getvalue())
    return pq.read_metadata(sink)


def names(client, url):
    return sorted(path.rpartition("/")[2] for path in client.ls(url))


class StopError(Exception):
    pass


def stop_in_second_epoch(progress):
    if progress.epoch == 2:
        raise StopError


def no_reading(*_):
    pytest.fail("The driver read it.")


def no_training(progress):
    pytest.fail("It trained before it was refused.")


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
def test_train_and_update_give_the_same_model_as_on_disk(
    options, other_client, root, text, corpus, tmp_path, objective
):
    on_disk, more = tmp_path / "text", topic_table(100, seed=1, first_id=600)
    shutil.copytree(corpus, on_disk)
    settings = {"objective": objective, "num_workers": 2, "id_column": "id" if objective == "spherical" else None}
    trained = train(text, f"{root}/model", storage_options=options, **settings)
    assert fingerprint(trained) == fingerprint(train(on_disk, tmp_path / "model", **settings))

    upload(other_client, f"{text}/part-2.parquet", more)
    pq.write_table(more, on_disk / "part-2.parquet")
    updated = update(f"{root}/model", f"{text}/*.parquet", storage_options=options, replay=1, num_servers=3)

    assert updated.report.rows_read == 100
    assert updated.report.tokens_replayed > 0
    assert fingerprint(updated) == fingerprint(update(tmp_path / "model", on_disk, replay=1))
    assert [name[0] for name in names(other_client, f"{root}/model")] == ["m", "r", "v", "v"]


def test_a_run_resumes_from_its_checkpoint(options, root, text, corpus):
    settings = {"num_workers": 2, "epochs": 3, "checkpoint_seconds": 0}
    with pytest.raises(StopError):
        train(text, f"{root}/model", storage_options=options, on_round=stop_in_second_epoch, **settings)
    assert not raysgns.load(f"{root}/model", storage_options=options).finished

    epochs = []
    model = raysgns.resume(
        f"{root}/model", storage_options=options, on_round=lambda progress: epochs.append(progress.epoch)
    )

    assert epochs[0] == 2
    assert fingerprint(model) == fingerprint(train(corpus, **settings))


def test_a_table_of_several_upload_parts_is_stored_whole(options, root, monkeypatch):
    monkeypatch.setattr(Location.of(root, options).fs, "default_block_size", 5 << 20)  # the least that S3 allows
    rows = np.arange(3_000).reshape(-1, 10).tolist()
    settings = {"vector_size": 1_024, "epochs": 1, "window": 1, "negative": 1}
    model = train(rows, f"{root}/model", storage_options=options, **settings)
    assert fingerprint(model) == fingerprint(train(rows, **settings))


def test_a_log_is_grouped_across_its_objects(options, other_client, root):
    log = planted_log()
    upload(other_client, f"{root}/log/a.parquet", log[:1_000])
    upload(other_client, f"{root}/log/b.parquet", log[1_000:])
    assert fingerprint(train(f"{root}/log", storage_options=options, **EVENTS)) == fingerprint(train(log, **EVENTS))


def test_on_ray_the_actors_read_and_write_with_the_storage_options(
    local_ray, options, other_client, root, text, corpus, monkeypatch
):
    """The keys are in no environment, so an actor that reaches the store was given them."""
    opened_by_driver, open_file = [], S3FileSystem._open
    monkeypatch.setattr(
        S3FileSystem, "_open", lambda fs, path, *a, **k: opened_by_driver.append(path) or open_file(fs, path, *a, **k)
    )
    machines = {"use_ray": True, "num_workers": 2, "num_servers": 2, "storage_options": options}
    with pytest.raises(StopError):
        train(text, f"{root}/model", checkpoint_seconds=0, on_round=stop_in_second_epoch, **machines)
    model = raysgns.resume(f"{root}/model", storage_options=options)

    stored = {path.rpartition("/")[2] for path in other_client.find(f"{root}/model")}
    assert {"words-000.vectors.npy", "words-001.vectors.npy"} <= stored
    assert {os.path.splitext(path)[1] for path in opened_by_driver} == {".json", ".parquet"}  # and no table
    assert fingerprint(model) == fingerprint(train(corpus, num_workers=2))


@pytest.mark.slow
def test_on_ray_a_model_is_aligned_in_place_and_forgets(local_ray, options, root, corpus, tmp_path):
    features, results = pa.table({"key": ["t0w0", "t1w0"], "kind": ["x", "y"]}), []
    for folder, ray in ((tmp_path, {}), (f"{root}/model", {"use_ray": True, "num_servers": 2})):
        old, machines = train(corpus, folder, seed=7, storage_options=options), {"storage_options": options} | ray
        assert len(old.wv) == 180
        train(corpus, folder, align_to=folder, max_n=3, features=features, num_workers=2, **machines)
        comparison = raysgns.compare(old, folder, storage_options=options)
        forgetting = {"expire_after": 1, "overwrite": True}  # which lets it lose nearly all its keys
        model = update(folder, [["t0w0", "t0w1", "new"]] * 50, num_workers=3, **forgetting, **machines)
        assert comparison["same_space"] and set(model.wv) == {"t0w0", "t0w1", "new"}
        results.append((comparison, fingerprint(model)))
    assert results[0] == results[1]


@pytest.mark.slow
def test_on_ray_a_stream_and_published_vectors_do_not_pass_through_the_driver(
    local_ray, options, other_client, root, text, corpus, tmp_path, monkeypatch
):
    train(corpus, seed=9, max_n=4, bucket=1_000).export(tmp_path / "first.bin", "fasttext")
    other_client.put_file(str(tmp_path / "first.bin"), f"{root}/first.bin")
    settings = {"num_workers": 2, "incremental": True, "batch_tokens": 5_000}
    expected = fingerprint(train(corpus, initial_vectors=tmp_path / "first.bin", **settings))
    monkeypatch.setattr(starting, "rows_to_adopt", no_reading)
    monkeypatch.setattr(ParquetReader, "scan", no_reading)

    machines = {"use_ray": True, "num_servers": 2, "storage_options": options}
    assert fingerprint(train(text, initial_vectors=f"{root}/first.bin", **settings, **machines)) == expected


def test_exports_are_written_to_the_store(options, other_client, root, text):
    model = train(text, f"{root}/model", storage_options=options)
    for kind in ("parquet", "word2vec"):
        flags = ("--format", kind, "--storage-options", json.dumps(options))
        result = run_cli("export", f"{root}/model", f"{root}/out/{kind}", *flags)
        assert result.returncode == 0, result.stderr

    table = pq.read_table(io.BytesIO(other_client.cat_file(f"{root}/out/parquet")))
    assert table["key"].to_pylist() == model.wv.index_to_key
    np.testing.assert_array_equal(np.array(table["vector"].to_pylist(), np.float32), model.wv.vectors)
    lines = other_client.cat_file(f"{root}/out/word2vec").decode().splitlines()
    assert [line.split()[0] for line in lines[1:]] == model.wv.index_to_key


@pytest.mark.parametrize("size", [10, 11 << 20])
def test_a_replacement_that_fails_leaves_the_old_object_and_no_upload(options, other_client, root, size, monkeypatch):
    location = Location.of(f"{root}/export", options)
    monkeypatch.setattr(location.fs, "default_block_size", 5 << 20)
    with location.replacing() as file:
        file.write(b"old")

    with pytest.raises(StopError), location.replacing() as file:
        file.write(bytes(size))
        raise StopError

    assert other_client.cat_file(location.path) == b"old"
    assert not other_client.list_multipart_uploads(BUCKET)


def test_credentials_are_neither_stored_nor_printed(options, other_client, root, text, caplog):
    caplog.set_level(logging.DEBUG, "raysgns")
    settings = {"storage_options": options, "validation": text, "checkpoint_seconds": 0}
    with pytest.raises(StopError):
        train(text, f"{root}/model", on_round=stop_in_second_epoch, **settings)
    seen = list(other_client.cat(f"{root}/model", recursive=True).values())
    model = raysgns.resume(f"{root}/model", storage_options=options)
    seen += other_client.cat(f"{root}/model", recursive=True).values()
    info = run_cli("info", f"{root}/model", "--json", "--storage-options", json.dumps(options))
    assert json.loads(info.stdout)["finished"]

    shown = (caplog.text, info.stdout, info.stderr, repr(model), repr(model.config), repr(model.report))
    everything = b"".join([*seen, *map(str.encode, shown)])
    assert text.encode() in everything
    assert not [value for value in options.values() if value.encode() in everything]


@pytest.mark.parametrize("wrong", [{"secret": "dummy-wrong-secret"}, {"key": "dummy-wrong-key"}])
def test_wrong_credentials_are_named_as_the_cause(options, root, text, corpus, wrong):
    options = options | wrong
    attempts = [
        (InputError, lambda: train(text, storage_options=options)),
        (InputError, lambda: train(f"{text}/part-0.parquet", storage_options=options)),
        (InputError, lambda: train(f"{text}/*.parquet", storage_options=options)),
        (ModelError, lambda: train(corpus, f"{root}/model", storage_options=options, on_round=no_training)),
        (ModelError, lambda: raysgns.load(f"{root}/model", storage_options=options)),
    ]
    for error_type, attempt in attempts:
        with pytest.raises(error_type, match=f"{root}.*Check the credentials") as caught:
            attempt()
        assert options["secret"] not in "".join(traceback.format_exception(caught.value))


def test_an_output_that_is_read_only_is_refused_before_training(options, root, text):
    with pytest.raises(ModelError, match=f"Cannot write to {root}/model.*Check the credentials"):
        train(text, f"{root}/model", storage_options=options | READER, on_round=no_training)


def test_a_misspelt_storage_option_is_named(options, text):
    with pytest.raises(raysgns.RaysgnsError, match=r"storage_options.*regoin"):
        train(text, storage_options=options | {"regoin": "here"})


def test_a_missing_bucket_is_refused_before_training(options, other_client, corpus):
    with pytest.raises(ModelError, match=r"s3://no-such-bucket/model.*bucket"):
        train(corpus, "s3://no-such-bucket/model", storage_options=options, on_round=no_training)
    with pytest.raises(InputError, match="s3://no-such-bucket/text"):
        train("s3://no-such-bucket/text", storage_options=options)
    assert other_client.ls("") == [BUCKET]


class TestBytesFetched:
    @pytest.fixture
    def fetched(self, monkeypatch):
        """The length of the body of each answer to a GET."""
        lengths, call = [], S3FileSystem._call_s3

        async def counting(fs, method, *arguments, **keywords):
            answer = await call(fs, method, *arguments, **keywords)
            if method == "get_object":
                lengths.append(answer["ContentLength"])
            return answer

        monkeypatch.setattr(S3FileSystem, "_call_s3", counting)
        return lengths

    @pytest.fixture
    def text_bytes(self, other_client, root):
        """Stores four row groups whose text lies between two far larger columns. Returns the size of each text."""
        table, random = topic_table(1_600, length=200), np.random.default_rng(0)
        noise = pa.array([random.bytes(4_000) for _ in range(len(table))])
        table = pa.table({"before": noise, "text": table["text"], "after": noise})
        stored = upload(
            other_client, f"{root}/wide.parquet", table, row_group_size=400, compression="none", write_statistics=False
        )
        return [stored.row_group(group).column(1).total_compressed_size for group in range(4)]

    def test_a_run_fetches_one_column_once(self, options, root, text_bytes, fetched):
        given = {"tokenizer": "whitespace", "epochs": 2, "window": 1, "negative": 1}  # so that no sample is drawn
        train(f"{root}/wide.parquet", storage_options=options, **given)
        # Besides the column: the footer twice and both ends for the fingerprint, at 64 KiB each.
        assert sum(text_bytes) <= sum(fetched) < sum(text_bytes) + 5 * (64 << 10)

    def test_a_split_fetches_only_its_row_group(self, options, root, text_bytes, fetched):
        (source,) = open_sources(list_files([f"{root}/wide.parquet"], options, None).groups[0], Config())
        fetched.clear()
        assert sum(len(chunk) for _, chunk in read_splits([Split(source, Span(0, 0, 850, 900))])) == 50
        assert text_bytes[2] <= sum(fetched) < text_bytes[2] + 2 * (64 << 10)


def test_an_update_sees_past_a_cached_listing(options, other_client, root, text, caplog):
    before = counts(train(text, f"{root}/model", storage_options=options))
    cached = Location.of(text, options).fs
    cached.ls(text)
    upload(other_client, f"{text}/part-2.parquet", pa.table({"text": ["added words"] * 7}))
    upload(other_client, f"{text}/part-0.parquet", pa.table({"text": ["rewritten words"]}))
    assert len(cached.ls(text)) == 2

    for _ in range(2):
        model = update(f"{root}/model", text, storage_options=options)
        assert counts(model) == before | {"added": 7, "rewritten": 1, "words": 8}
    assert f"{text}/part-0.parquet" in caplog.text


def test_a_loaded_model_answers_from_one_version_after_another_process_updates_it(options, other_client, root, text):
    url = f"{root}/model"
    old = fingerprint(train(text, url, storage_options=options, num_servers=2, keep_versions=1))
    unread, half_read = (raysgns.load(url, storage_options=options) for _ in range(2))
    words = half_read.wv
    upload(other_client, f"{text}/part-2.parquet", pa.table({"text": ["t0w0 added words"] * 7}))

    result = run_cli("update", url, text, "--no-ray", "--threads=1", "--storage-options", json.dumps(options))

    assert result.returncode == 0, result.stderr
    assert (words.index_to_key, words.counts.tolist(), words.vectors.tobytes()) == old[0]
    new = fingerprint(raysgns.load(url, storage_options=options))
    assert new != old
    assert fingerprint(unread) == new
    half_read.table("context")  # its files are gone, so the words must move to the new version with it
    assert fingerprint(half_read) == new


def test_nights_of_refresh_with_a_rival_a_gate_and_a_rollback(options, other_client, root, text):
    def refresh(**more):
        try:
            return raysgns.refresh(f"{root}/model", text, storage_options=options, **QUICK | more).outcome
        except raysgns.BusyError:
            return "idle"

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: refresh(keep_versions=2), range(2))) == ["idle", "trained"]
    served = raysgns.load(f"{root}/model", storage_options=options)
    first = fingerprint(served)
    upload(other_client, f"{text}/part-2.parquet", pa.table({"text": ["t0w0 added words"] * 7}))
    with pytest.raises(raysgns.GateError):
        refresh(max_drift=0)
    with pytest.raises(raysgns.GateError, match="Nothing is new"):
        refresh()
    assert (served.is_stale(), refresh(retry_rejected=True)) == (False, "updated")
    served = served.latest()
    assert counts(served)["added"] == 7
    raysgns.rollback(f"{root}/model", storage_options=options)
    assert (refresh(), fingerprint(served.latest())) == ("idle", first)


class TestLease:
    HOLDER = """
import json, sys
from raysgns.files.location import Location
from raysgns.storage import lease, writer
lease.RENEW_SECONDS = 0.2
with writer.Writer(Location.of(sys.argv[1], json.loads(sys.argv[2]))):
    print("held", flush=True)
    sys.stdin.read()
"""

    def test_a_second_writer_is_refused_until_the_first_has_died(self, options, root, corpus, monkeypatch):
        url = f"{root}/model"
        command = [sys.executable, "-c", self.HOLDER, url, json.dumps(options)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            assert holder.stdout.readline() == "held\n"
            with pytest.raises(ModelError, match="Another process is writing"):
                train(corpus, url, storage_options=options, on_round=no_training)
            holder.kill()

        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1)
        assert train(corpus, url, storage_options=options).finished

    def test_a_writer_that_stalled_cannot_save_over_its_successor(self, options, root, corpus, monkeypatch):
        url = f"{root}/model"
        monkeypatch.setattr(lease.RemoteLease, "_renew", lambda self: None)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
        with Writer(Location.of(url, options)) as stalled:
            expected = fingerprint(train(corpus, url, storage_options=options))
            with pytest.raises(ModelError, match="Another process took over"):
                stalled.commit(None, None)
        assert fingerprint(raysgns.load(url, storage_options=options)) == expected

    def test_of_two_writers_that_both_find_no_lease_one_is_refused(self, options, root, monkeypatch):
        folder = Location.of(f"{root}/model", options)
        read, first_look = lease.RemoteLease._read, [None]
        monkeypatch.setattr(lease.RemoteLease, "_renew", lambda self: None)
        with Writer(folder) as winner:
            monkeypatch.setattr(lease.RemoteLease, "_read", lambda self: first_look.pop() if first_look else read(self))
            with pytest.raises(ModelError, match="Another process is writing"):
                lease.RemoteLease(folder)
            winner.commit(None, None)

    @pytest.mark.parametrize("has_manifest", [False, True])
    def test_a_writer_that_stalls_after_its_checks_cannot_save(self, options, root, corpus, has_manifest, monkeypatch):
        overtake_after_checks(f"{root}/model", options, corpus, has_manifest, monkeypatch)

    def test_a_writer_that_stalls_after_its_switch_spares_its_successors_files(
        self, options, root, corpus, monkeypatch
    ):
        monkeypatch.setattr(lease.RemoteLease, "_renew", lambda self: None)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
        with Writer(Location.of(root, options)) as stalled:
            sweep = stalled._sweep
            stalled._sweep = lambda *names: (train(corpus, root, storage_options=options), sweep(*names))
            stalled.commit(None, None)
        assert fingerprint(raysgns.load(root, storage_options=options)) == fingerprint(train(corpus))

    def test_a_store_that_takes_no_condition_is_written_without_one(self, options, root, corpus, monkeypatch):
        call = S3FileSystem._call_s3

        async def refusing(fs, method, *arguments, **keywords):
            if {"IfMatch", "IfNoneMatch"} & set(keywords):
                raise OSError(errno.ENOSYS, "A header you provided implies functionality that is not implemented")
            return await call(fs, method, *arguments, **keywords)

        monkeypatch.setattr(S3FileSystem, "_call_s3", refusing)
        assert fingerprint(train(corpus, root, storage_options=options)) == fingerprint(train(corpus))
