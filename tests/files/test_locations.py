import pickle
import subprocess
import sys

import pytest

from raysgns.credentials import without_credentials
from raysgns.files.location import Location
from raysgns.files.urls import Surroundings

WEB = "https://127.0.0.1:1"  # which is never called


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("/a.txt", "/a.txt"),
        ("/a@b/c.txt", "/a@b/c.txt"),
        ("/get?id=1&format=csv", "/get?id=1&format=csv"),
        ("/a.txt?X-Amz-Credential=dummy&X-Amz-Expires=60&X-Amz-Signature=dummy&x-id=GetObject", "/a.txt"),
        ("/a.txt?AWSAccessKeyId=dummy&Expires=1&Signature=dummy", "/a.txt"),
        ("/a.txt?sp=r&st=1&se=2&spr=https&sv=3&sr=b&sig=dummy", "/a.txt"),
        ("/get?id=1&api_key=dummy&se", "/get?id=1"),
        ("/get?url=https://127.0.0.1:1/a.txt&password=dummy", "/get?url=https://127.0.0.1:1/a.txt"),
        ("/a b.txt?name=c d&sig=dummy", "/a b.txt?name=c d"),
    ],
)
def test_a_web_address_keeps_what_names_its_file(given, stored):
    assert str(Location.of(WEB + given)) == str(Location.of(WEB + stored)) == WEB + stored


@pytest.mark.parametrize("field", ["token=dummy", "key=dummy", "t=dummy0123456789abcdef", "dummy0123456789abcdef"])
def test_what_may_be_a_secret_is_withheld_and_still_tells_files_apart(field):
    first, second = (str(Location.of(f"{WEB}/get?{field}{number}")) for number in (1, 2))
    assert first != second
    assert "dummy" not in first
    assert str(Location.of(first)) == first


@pytest.mark.parametrize("login", ["ann:dummy@", "dummy@", "ann:dum@my@"])
def test_a_login_is_left_out_of_a_web_address(login):
    assert str(Location.of(f"https://{login}127.0.0.1:1/a")) == f"{WEB}/a"


def test_secrets_are_left_out_of_a_clients_message():
    message = f"403, url='{WEB}/a?sig=dummy' after s3://key:dum/my@bucket/b. Why? Ask {WEB}/help"
    assert without_credentials(message) == f"403, url='{WEB}/a' after s3://bucket/b. Why? Ask {WEB}/help"


@pytest.mark.parametrize(
    ("url", "path", "stored"),
    [
        ("hdfs://namenode:8020/a@b/c", "/a@b/d", "hdfs://namenode:8020/a@b/d"),
        ("ftp://ann:dummy@host:21/a", "/b", "ftp://ann@host:21/b"),
        ("zip://a::ftp://ann:dummy@host/b.zip", "c", "plain::ftp://ann@host/b.zip"),
        (f"zip://a::simplecache::{WEB}/b.zip?sig=dummy", "c", f"plain::simplecache::{WEB}/b.zip"),
        ("simplecache::s3://bucket/a", "bucket/b", "simplecache::plain"),
        ("s3a://bucket/a", "bucket/b", "plain"),
    ],
)
def test_a_url_keeps_its_server_and_its_archive(url, path, stored):
    assert Surroundings.of(url).spell(path, "plain") == stored


def test_a_cached_location_is_spelt_so_that_it_opens_again(tmp_path):
    (tmp_path / "a").write_text("content")
    location = Location.of(f"simplecache::file://{tmp_path}") / "a"
    for copy in (Location.of(str(location)), pickle.loads(pickle.dumps(location))):
        assert (str(copy), copy.read(0, 7)) == (str(location), b"content")


def test_what_a_killed_replacement_left_is_cleared_by_the_next(tmp_path):
    script = """
import os, sys
from raysgns.files.location import Location
with Location.of(sys.argv[1]).replacing():
    os._exit(0)
"""
    (tmp_path / ".other.0123abcd.tmp").write_text("not ours")
    subprocess.run([sys.executable, "-c", script, tmp_path / "out[1].txt"], check=True)
    assert len(list(tmp_path.iterdir())) == 2
    with Location.of(tmp_path / "out[1].txt").replacing() as file:
        file.write(b"whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".other.0123abcd.tmp", "out[1].txt"]
