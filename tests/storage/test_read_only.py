"""Input that can only be read: web addresses, the Hugging Face Hub and archives."""

import gzip
import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import traceback

import pytest

import raysgns
from raysgns.errors import InputError, ModelError
from tests.reading import sources_of, texts_of
from tests.stores import stopped
from tests.support import QUICK, counts, fingerprint, topic_table, train, update
from tests.web import REPOSITORY, SIGNATURE, web_server

MANNERS = ["ranges", "no ranges", "no length", "compressed"]
TEXTS = topic_table(1_000)["text"].to_pylist()  # longer than both ends of a digest
JSON_LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


@pytest.fixture
def web(request):
    with web_server(getattr(request, "param", "ranges")) as server:
        yield server


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("web", MANNERS, indirect=True)
def test_any_web_server_gives_the_rows_of_each_format(web, corpus):
    web.files = {
        "/a.jsonl": JSON_LINES,
        "/a.csv.gz": gzip.compress("\n".join(["text", *TEXTS]).encode()),
        "/get": (corpus / "part-0.parquet").read_bytes(),
        "/empty.txt": b"",
    }
    assert texts_of(f"{web.url}/a.jsonl?download=true", workers=3) == TEXTS
    assert texts_of(f"{web.url}/a.csv.gz?X-Amz-Signature={SIGNATURE}", workers=3) == TEXTS
    assert texts_of(f"{web.url}/get?path=x/y.txt", workers=3) == texts_of(corpus / "part-0.parquet")
    assert texts_of(f"{web.url}/empty.txt") == []


@pytest.mark.parametrize("web", ["no ranges"], indirect=True)
def test_a_file_without_ranges_is_downloaded_once_in_a_run(web):
    web.files["/a.jsonl"] = JSON_LINES
    train(f"{web.url}/a.jsonl", num_workers=3, epochs=1)
    assert web.requests == ["/a.jsonl"]


@pytest.mark.parametrize("web", ["ranges", "no length"], indirect=True)
def test_a_run_from_the_web_is_resumed_and_updated(web, corpus, tmp_path):
    paths = sorted(corpus.iterdir())
    web.files = {f"/get?id={number}": path.read_bytes() for number, path in enumerate(paths)}
    urls = [web.url + name for name in web.files]
    stopped(urls, tmp_path / "web")
    assert fingerprint(raysgns.resume(tmp_path / "web")) == fingerprint(train(paths, tmp_path / "disk"))

    web.files["/get?id=2"] = b"added words\n"
    (tmp_path / "more").write_text("added words\n")
    updated = update(tmp_path / "web", [*urls, f"{web.url}/get?id=2"], replay=100)
    assert (updated.report.rows_read, updated.report.tokens_replayed > 0) == (1, True)
    assert fingerprint(updated) == fingerprint(update(tmp_path / "disk", tmp_path / "more", replay=100))


@pytest.mark.parametrize("query", [f"X-Amz-Date=1&X-Amz-Signature={SIGNATURE}", f"token={SIGNATURE}"])
def test_a_signature_is_not_stored_and_resume_says_so(web, tmp_path, caplog, query):
    caplog.set_level(logging.DEBUG, "raysgns")
    web.files["/private/a.jsonl"] = JSON_LINES
    stopped(f"{web.url}/private/a.jsonl?{query}", tmp_path / "m")

    with pytest.raises(InputError, match=r"/private/a\.jsonl.*never stored") as caught:
        raysgns.resume(tmp_path / "m")

    shown = caplog.text + "".join(traceback.format_exception(caught.value))
    assert SIGNATURE.encode() not in stored_bytes(tmp_path / "m") + shown.encode()


def test_replay_says_why_it_cannot_read_a_signed_address(web, tmp_path, caplog):
    web.files = {"/private/a.txt": b"a b\n", "/b.txt": b"c d\n"}
    train(f"{web.url}/private/a.txt?sig={SIGNATURE}", tmp_path / "m")
    assert counts(update(tmp_path / "m", f"{web.url}/b.txt", replay=1)) == dict.fromkeys("abcd", 1)
    assert "/private/a.txt needs a signature" in caplog.text


def test_replay_goes_on_without_an_archive_that_is_gone(corpus, tmp_path):
    archive = shutil.make_archive(tmp_path / "texts", "zip", corpus)
    train(url := f"zip://part-0.parquet::{archive}", tmp_path / "m")
    os.remove(archive)
    assert update(tmp_path / "m", corpus / "part-1.parquet", replay=1).report.files_gone == [url]


def test_a_file_whose_signature_was_renewed_is_not_trained_again(web, tmp_path):
    web.files["/private/a.jsonl"] = JSON_LINES
    url = f"{web.url}/private/a.jsonl?Signature={SIGNATURE}&Expires="
    before = counts(train(f"{url}1", tmp_path / "m", epochs=1))
    assert counts(update(tmp_path / "m", f"{url}2")) == before


def test_a_servers_refusal_is_named_without_the_signature(web):
    for path, cause in (("/private/a.txt?sig=dummy0stale", "403"), ("/a.txt?sig=dummy0stale", "404")):
        with pytest.raises(InputError, match=f"a.txt: the server answers {cause}") as caught:
            train(web.url + path)
        assert "dummy0stale" not in str(caught.value) + repr(caught.value.__cause__)


def test_a_folders_page_is_refused_and_the_glob_that_is_advised_works(web):
    web.files = {"/texts/1.txt": b"a b\n", "/texts/2.txt": b"c d\n"}
    with pytest.raises(InputError, match=r"web page.*folder/\*\.txt"):
        train(f"{web.url}/texts/")
    assert texts_of(f"{web.url}/texts/*.txt") == texts_of(f"{web.url}/texts/*") == ["a b", "c d"]


@pytest.mark.parametrize("web", ["ranges", "no length"], indirect=True)
def test_a_model_and_published_vectors_are_read_from_the_web(web, corpus, tmp_path):
    model = train(corpus, tmp_path / "m")
    model.export(tmp_path / "vectors.txt.gz", "word2vec")
    web.files = {f"/{path.relative_to(tmp_path)}": path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert fingerprint(raysgns.load(f"{web.url}/m?download=true")) == fingerprint(model)
    started = train(corpus, initial_vectors=f"{web.url}/vectors.txt.gz?download=true")
    assert fingerprint(started) == fingerprint(train(corpus, initial_vectors=tmp_path / "vectors.txt.gz"))


@pytest.mark.parametrize("web", ["no length"], indirect=True)
def test_a_worker_sees_that_a_download_is_not_the_one_that_was_planned_on(web):
    web.files["/a.txt"] = b"a b\n"
    (source,) = sources_of(f"{web.url}/a.txt")
    assert source.file.digest
    web.files["/a.txt"] = b"c d\n"
    script = "import pickle, sys; pickle.load(sys.stdin.buffer).check()"
    worker = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(source.file), capture_output=True, check=False
    )
    assert b"a.txt changed during the run" in worker.stderr


def test_what_can_only_be_read_is_refused_as_an_output(web, corpus, tmp_path):
    model, archive = train(corpus), shutil.make_archive(tmp_path / "texts", "zip", corpus)
    for url in (f"{web.url}/out", f"zip://out::{archive}"):
        for write in (model.export, lambda url: train(corpus, url)):
            with pytest.raises(ModelError, match="can only be read"):
                write(url)


@pytest.mark.parametrize(("protocol", "kind"), [("zip", "zip"), ("tar", "gztar")])
def test_a_run_from_an_archive_is_resumed_and_updated_in_another_folder(corpus, tmp_path, monkeypatch, protocol, kind):
    monkeypatch.chdir(tmp_path)
    archive = os.path.basename(shutil.make_archive("texts", kind, corpus.parent, corpus.name))
    stopped(f"{protocol}://{corpus.name}/*.parquet::{archive}", "archived")
    monkeypatch.chdir(corpus)
    assert fingerprint(raysgns.resume(tmp_path / "archived")) == fingerprint(train(corpus, tmp_path / "disk"))

    (tmp_path / "more").write_text("added words\n")
    updated, expected = (update(tmp_path / name, tmp_path / "more", replay=100) for name in ("archived", "disk"))
    assert updated.report.tokens_replayed > 0
    assert fingerprint(updated) == fingerprint(expected)


ON_THE_HUB = """
import json, sys, urllib.request
import raysgns

server, model, options, folder, *files = sys.argv[1:]

def stop(progress):
    if progress.epoch == 2:
        raise RuntimeError

try:
    raysgns.train(folder, model, on_round=stop, checkpoint_seconds=0, **json.loads(options))
except RuntimeError:
    raysgns.resume(model)
urllib.request.urlopen(f"{server}/api/add-a-file")
print(raysgns.update(model, files, replay=10).report.tokens_replayed)
"""


def test_the_hub_is_listed_once_a_run_however_many_files_there_are(web, tmp_path, files=20):
    """In a process of its own, whose client knows of no Hub but this one."""

    class Requests(list):
        def append(self, request):
            super().append(request)
            if request == "/api/add-a-file":
                web.files[f"/data/{files}.txt"] = f"w{files} and\n".encode()

    web.files, web.requests = {f"/data/{n}.txt": f"w{n} and\n".encode() for n in range(files)}, Requests()
    environment = os.environ | {"HF_ENDPOINT": web.url, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(tmp_path)}
    folder = f"hf://{REPOSITORY}/data"
    arguments = [web.url, tmp_path / "m", json.dumps(QUICK), folder, *(f"{folder}/{n}.txt" for n in range(files + 1))]
    result = subprocess.run(
        [sys.executable, "-c", ON_THE_HUB, *arguments], env=environment, capture_output=True, text=True, check=False
    )

    assert result.returncode == 0, result.stderr
    assert counts(raysgns.load(tmp_path / "m")) == {f"w{n}": 1 for n in range(files + 1)} | {"and": files + 1}
    assert int(result.stdout) > 0
    calls = [request.partition("?")[0] for request in web.requests if request.startswith(f"/api/{REPOSITORY}")]
    assert calls.count(f"/api/{REPOSITORY}/tree/main/data") == 2  # for train, and for update
    assert len(calls) <= 6  # each may also look at the repository, and at the folder above
