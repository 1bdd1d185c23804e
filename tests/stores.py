"""File systems besides S3, each with a real server on loopback. One whose program or client is missing is skipped."""

import base64
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper, HadoopFileSystem

import raysgns
from raysgns.files.location import Location
from raysgns.storage import lease
from raysgns.storage.writer import Writer
from tests.clusters import eventually, free_ports
from tests.support import fingerprint, train

PASSWORD = "dummy-password"


class Store(NamedTuple):
    url: str  # of a folder that can be written to
    options: dict


@contextmanager
def _serving(folder, port, program, *flags, **environment):
    if not shutil.which(program):
        pytest.skip(f"there is no server to test against: put `{program}` on PATH")

    def listens():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("wb") as log:
        command = [program, *map(str, flags)]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)
    try:
        eventually(listens, program)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def _rclone(folder, protocol, *more_flags):
    (port,) = free_ports(1)
    (folder / "served").mkdir()
    flags = (f"--addr=127.0.0.1:{port}", "--user=ann", f"--pass={PASSWORD}", *more_flags)
    with _serving(folder, port, "rclone", "serve", protocol, "served", *flags):
        yield port


@contextmanager
def sftp(folder):
    pytest.importorskip("paramiko")
    with _rclone(folder, "sftp") as port:
        yield Store(
            f"sftp://ann@127.0.0.1:{port}", {"password": PASSWORD, "look_for_keys": False, "allow_agent": False}
        )


@contextmanager
def ftp(folder):
    with _rclone(folder, "ftp", "--vfs-cache-mode=writes") as port:  # or it would take a file only in one piece
        yield Store(f"ftp://ann@127.0.0.1:{port}", {"password": PASSWORD})


@contextmanager
def webdav(folder):
    pytest.importorskip("webdav4")
    with _rclone(folder, "webdav") as port:
        yield Store("webdav://top", {"base_url": f"http://127.0.0.1:{port}", "auth": ("ann", PASSWORD)})


@contextmanager
def azure(folder):
    adlfs = pytest.importorskip("adlfs")
    (port,), key = free_ports(1), base64.b64encode(PASSWORD.encode()).decode()
    flags = ("--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence", "--disableTelemetry")
    with _serving(folder, port, "azurite-blob", *flags, "--skipApiVersionCheck", AZURITE_ACCOUNTS=f"ann:{key}"):
        endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/ann"
        options = {"connection_string": f"DefaultEndpointsProtocol=http;AccountName=ann;AccountKey={key};{endpoint}"}
        adlfs.AzureBlobFileSystem(**options).mkdir("box")
        yield Store("abfs://box@ann.dfs.core.windows.net", options)


@contextmanager
def gcs(folder):
    with pytest.MonkeyPatch.context() as patch:
        (port,) = free_ports(1)
        # With these, an anonymous token and a plain HTTP endpoint, gcsfs asks nothing of Google's own services.
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setenv("NO_GCE_CHECK", "true")
        gcsfs = pytest.importorskip("gcsfs", minversion="2026.12")
        assert fsspec.get_filesystem_class("gs") is gcsfs.extended_gcsfs.ExtendedGcsFileSystem  # the one users get
        pytest.importorskip("gcp_storage_emulator")
        emulator = (sys.executable, "-m", "tests.gcs_emulator", port, "bucket")
        with _serving(folder, port, *emulator, PYTHONPATH=str(Path(__file__).parents[1])):
            yield Store("gs://bucket", {"token": "anon", "endpoint_url": f"http://127.0.0.1:{port}"})


class ArrowDisk(HadoopFileSystem):
    """fsspec's HDFS client over pyarrow's local disk, in place of a name node."""

    protocol = "arrowdisk"

    def __init__(self, host, port, **options):
        assert (host, port) == ("namenode", 8020)
        ArrowFSWrapper.__init__(self, pyarrow.fs.LocalFileSystem(), **options)


@contextmanager
def arrow(folder):
    fsspec.register_implementation(ArrowDisk.protocol, ArrowDisk)
    yield Store(f"arrowdisk://namenode:8020{folder}", {})


def overtake_after_checks(url, options, corpus, has_manifest, monkeypatch):
    """Stalls a writer between its checks and its switch of the manifest, while another trains in its place."""
    monkeypatch.setattr(lease.RemoteLease, "_renew", lambda self: None)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
    if has_manifest:
        train(corpus, url, storage_options=options, seed=1)
    successors = []
    with Writer(Location.of(url, options)) as stalled:
        check = stalled._check_unchanged

        def check_and_stall():
            check()
            successors.append(fingerprint(train(corpus, url, storage_options=options, seed=2, overwrite=True)))

        stalled._check_unchanged = check_and_stall
        with pytest.raises(raysgns.ModelError, match="Another process changed"):
            stalled.commit(None, None)
    assert successors == [fingerprint(raysgns.load(url, storage_options=options))]


class StopError(Exception):
    pass


def stopped(data, output, **options):
    """Leaves a checkpoint from the middle of a run."""

    def stop(progress):
        if progress.epoch == 2:
            raise StopError

    with pytest.raises(StopError):
        train(data, output, checkpoint_seconds=0, on_round=stop, **options)
