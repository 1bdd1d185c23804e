"""A real S3 server on loopback: SeaweedFS, with made-up keys."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from s3fs import S3FileSystem

from tests.clusters import eventually, free_ports

BUCKET = "bucket"
WRITER = {"key": "dummy-writer-key", "secret": "dummy-writer-secret"}
READER = {"key": "dummy-reader-key", "secret": "dummy-reader-secret"}
_PARTS = ("master", "volume", "filer", "s3")


def _identity(name, keys, actions):
    return {"name": name, "credentials": [{"accessKey": keys["key"], "secretKey": keys["secret"]}], "actions": actions}


@contextmanager
def s3_server(program, folder, address="127.0.0.1"):
    """Yields the storage options of the writer, once BUCKET takes objects."""
    identities = [_identity("writer", WRITER, ["Admin"]), _identity("reader", READER, ["Read", "List"])]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
    settings = dict(zip(names, free_ports(len(names)), strict=True)) | {
        "ip": address,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",  # there is no election to wait for
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": "10MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "keys.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    options = WRITER | {"endpoint_url": f"http://{address}:{settings['s3.port']}"}
    client = S3FileSystem(**options, config_kwargs={"retries": {"total_max_attempts": 1}}, skip_instance_cache=True)
    client.retries = 1

    def takes_objects():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            if not client.call_s3("list_buckets").get("Buckets"):
                client.mkdir(BUCKET)
            client.pipe_file(f"{BUCKET}/ready", b"." * 10_000)
        except Exception:
            return False
        return True

    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # a second volume would take 15 s to come
    with (folder / "log").open("wb") as log:
        flags = [f"-{name}={value}" for name, value in settings.items()]
        server = subprocess.Popen([program, "server", *flags], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        eventually(takes_objects, "the S3 server")
        yield options
    finally:
        server.kill()
        server.wait()
        for part in _PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{settings[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
