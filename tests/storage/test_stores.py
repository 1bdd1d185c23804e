"""A model's whole life on each file system that the docs name, but for S3 and those that can only be read."""

import base64
import gzip
import shutil
import uuid

import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns.files.location import Location, why_unreadable
from tests import stores
from tests.stores import StopError, stopped
from tests.support import counts, fingerprint, topic_table, train, update
from tests.web import web_server


@pytest.fixture(scope="module", params=["sftp", "ftp", "webdav", "azure", "gcs", "arrow"])
def store(request, tmp_path_factory):
    with getattr(stores, request.param)(tmp_path_factory.mktemp(request.param)) as store:
        yield store


@pytest.fixture
def root(store):
    return f"{store.url}/{uuid.uuid4().hex[:8]}"


def put(url, options, content):
    with Location.of(url, options).replacing() as file:
        file.write(content)


def get(url, options):
    location = Location.of(url, options)
    return location.fs.cat_file(location.path)


def test_a_run_is_stopped_resumed_and_updated_as_on_disk(store, root, corpus, tmp_path):
    options, on_disk = store.options, shutil.copytree(corpus, tmp_path / "text")
    for path in on_disk.iterdir():
        put(f"{root}/text/{path.name}", options, path.read_bytes())
    stopped(f"{root}/text", f"{root}/model", num_workers=2, storage_options=options)
    manifest = get(f"{root}/model/manifest.json", options).decode()
    assert f"{root}/text/part-0.parquet" in manifest
    assert stores.PASSWORD not in manifest
    assert base64.b64encode(stores.PASSWORD.encode()).decode() not in manifest

    resumed = raysgns.resume(f"{root}/model", storage_options=options)
    assert fingerprint(resumed) == fingerprint(train(on_disk, tmp_path / "model", num_workers=2))

    pq.write_table(topic_table(100, seed=1, first_id=600), on_disk / "part-2.parquet")
    put(f"{root}/text/part-2.parquet", options, (on_disk / "part-2.parquet").read_bytes())
    updated = update(f"{root}/model", f"{root}/text/*.parquet", storage_options=options, replay=1)
    assert (updated.report.rows_read, updated.report.tokens_replayed > 0) == (100, True)
    assert fingerprint(updated) == fingerprint(update(tmp_path / "model", on_disk, replay=1))
    assert [name[0] for name in Location.of(f"{root}/model", options).names()] == ["m", "r", "v", "v"]


def test_many_files_of_text_are_read_at_once(store, root, tmp_path):
    for number in range(12):
        name = f"{number:02}.csv"
        (tmp_path / name).write_text("\n".join(["text", *topic_table(20, seed=number)["text"].to_pylist()]))
        put(f"{root}/{name}", store.options, (tmp_path / name).read_bytes())
    assert fingerprint(train(root, storage_options=store.options)) == fingerprint(train(tmp_path))


@pytest.mark.parametrize("name", ["out.txt", "out.txt.gz", "out.txt.zst"])
def test_an_export_that_fails_midway_leaves_the_earlier_file(store, root, corpus, name, monkeypatch):
    model = train(corpus)
    model.export(f"{root}/{name}", "word2vec", storage_options=store.options)
    earlier = get(f"{root}/{name}", store.options)

    def fail(*_):
        raise StopError

    monkeypatch.setattr("raysgns.model.formats.export._as_text", fail)  # after the first line has been written
    with pytest.raises(StopError):
        model.export(f"{root}/{name}", "word2vec", storage_options=store.options)

    started = train([["a", "b"]], initial_vectors=f"{root}/{name}", storage_options=store.options)
    assert started.wv["t0w0"].tolist() == model.wv["t0w0"].tolist()
    assert get(f"{root}/{name}", store.options) == earlier
    assert Location.of(root, store.options).names() == [name]


def test_a_large_upload_that_fails_leaves_the_earlier_file(store, root):
    put(f"{root}/out", store.options, b"earlier")
    with pytest.raises(StopError), Location.of(f"{root}/out", store.options).replacing() as file:
        file.write(bytes(getattr(file, "blocksize", None) or 1 << 20))  # which is sent at once
        raise StopError
    del file
    assert get(f"{root}/out", store.options) == b"earlier"


@pytest.mark.parametrize("store", ["azure", "gcs"], indirect=True)
@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_writer_that_stalls_after_its_checks_cannot_save(store, root, corpus, has_manifest, monkeypatch):
    stores.overtake_after_checks(root, store.options, corpus, has_manifest, monkeypatch)


def put_encoded(url, options, content):
    """As `gcloud storage cp --gzip-local-all` does."""
    location = Location.of(url, options)
    if location.speaks("gcs"):
        location.fs.pipe_file(location.path, gzip.compress(content), fixed_key_metadata={"content_encoding": "gzip"})
    else:
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_encoding="gzip")
        location.fs.pipe_file(location.path, gzip.compress(content), content_settings=settings)


@pytest.mark.parametrize("store", ["azure", "gcs"], indirect=True)
def test_objects_that_the_store_unpacks_on_the_way_are_read(store, root, corpus):
    options, texts = store.options, topic_table(3_000)["text"].to_pylist()
    for name in ("text/a.txt", "text/b.txt.gz"):
        put_encoded(f"{root}/{name}", options, "\n".join([name, *texts]).encode())
    put_encoded(f"{root}/a.parquet", options, (corpus / "part-0.parquet").read_bytes())
    put_encoded(f"{root}/vectors.txt", options, b"1 2\nking 0.5 2" + b" " * 1_000 + b"\n")
    found = counts(train(f"{root}/text", storage_options=options, epochs=1, num_workers=2))
    assert found == counts(train(iter(["text/a.txt", "text/b.txt.gz", *texts, *texts]), epochs=1))
    assert counts(train(f"{root}/a.parquet", storage_options=options)) == counts(train(corpus / "part-0.parquet"))
    assert raysgns.load_word2vec_format(f"{root}/vectors.txt", storage_options=options)["king"].tolist() == [0.5, 2]


@pytest.mark.parametrize("store", ["azure"], indirect=True)
def test_a_blob_in_the_archive_tier_is_named_as_archived(store, root):
    from azure.storage.blob import BlobServiceClient

    put(f"{root}/a.txt", store.options, b"a b\n")
    blob = Location.of(f"{root}/a.txt", store.options).path.split("/", 1)
    with BlobServiceClient.from_connection_string(store.options["connection_string"]) as client:
        client.get_blob_client(*blob).set_standard_blob_tier("Archive")
    with pytest.raises(raysgns.InputError, match=r"a\.txt: it is archived") as caught:
        train(root, storage_options=store.options)
    assert why_unreadable(caught.value) == "is archived"


@pytest.mark.parametrize("store", ["sftp"], indirect=True)
def test_two_file_systems_take_their_options_under_their_names(store, root):
    with web_server() as web:
        web.files["/a.txt"] = b"a b a\n"
        with pytest.raises(raysgns.InputError, match=r"storage_options.*under its name"):
            train(f"{web.url}/a.txt", root, storage_options=store.options)
        model = train(f"{web.url}/a.txt", root, storage_options={"sftp": store.options})
    assert counts(model) == {"a": 2, "b": 1}


@pytest.mark.parametrize("store", ["sftp"], indirect=True)
def test_a_wrong_password_is_named_as_the_cause(store, root):
    with pytest.raises(raysgns.ConfigError, match="Check the credentials") as caught:
        train(root.replace("ann@", "ann:dummy-wrong@"), storage_options={"look_for_keys": False, "allow_agent": False})
    assert "dummy-wrong" not in str(caught.value)
