"""No secret in an address is stored or shown, whichever option holds it."""

import gzip
import inspect
import json
import logging
import traceback
from contextlib import suppress

import pytest
from click.testing import CliRunner

import raysgns
from raysgns import ConfigError, RaysgnsError
from raysgns.cli import program
from raysgns.credentials import public, public_url, without_credentials
from raysgns.lifecycle import run_options
from raysgns.options.config import Config, gather_options
from tests.support import topic_table, train, update
from tests.web import web_server

SECRET = "dummy0secret"
NOWHERE = "127.0.0.1:1"
ADDRESSES = {
    f"http://bob:{SECRET}@{NOWHERE}/a": f"http://{NOWHERE}/a",
    f"HTTPS://{SECRET}@{NOWHERE}/a?sig={SECRET}": f"HTTPS://{NOWHERE}/a",
    f"https://bob:a?{SECRET}@{NOWHERE}/a?id=1&X-Amz-Signature={SECRET}": f"https://{NOWHERE}/a?id=1",
    f"ray://{SECRET}@{NOWHERE}": f"ray://{NOWHERE}",
    f"ray://{NOWHERE}?access_token={SECRET}": f"ray://{NOWHERE}",
    f"abfs://box@ann/a?sv=1&sig={SECRET}": "abfs://box@ann/a",
    f"zip://a.txt::ftp://bob:{SECRET}@{NOWHERE}/b.zip": f"zip://a.txt::ftp://{NOWHERE}/b.zip",
}
EVALUATE = inspect.signature(raysgns.evaluate).parameters.keys() - {"model", "storage_options"}


def ways_to_give(name, address):
    """The values with this address that the option takes, by its declaration."""
    mappings = [{key: value} for key in [*sorted(EVALUATE), *Config.model_fields] for value in (address, [address])]
    for value in [address, [address], *mappings]:
        with suppress(ConfigError):
            Config(**{name: value})
            yield value


HOLDERS = [name for name in sorted(Config.names()) if any(ways_to_give(name, "http://host/a"))]


def everything_in(folder):
    contents = [(path.suffix, path.read_bytes()) for path in folder.rglob("*") if path.is_file()]
    return "".join((gzip.decompress(data) if kind == ".gz" else data).decode("latin-1") for kind, data in contents)


def everything_shown(model, page):
    results = [CliRunner().invoke(program, [*words, str(model)]) for words in (["info"], ["info", "--json"])]
    results.append(CliRunner().invoke(program, ["report", str(model), "-o", str(page)]))
    assert [result.exit_code for result in results] == [0, 0, 0]
    loaded = raysgns.load(model)
    return "".join(result.output for result in results) + page.read_text() + repr([loaded.config, loaded.reports])


@pytest.mark.parametrize(("given", "shown"), ADDRESSES.items())
def test_an_address_loses_its_secret_alone_in_a_text_and_at_any_depth(given, shown):
    assert public_url(given) == public_url(shown) == shown
    assert without_credentials(f"Cannot read {given}: why? '{given}'.") == f"Cannot read {shown}: why? '{shown}'."
    assert public({"a": [{"b": (given, 1)}]}) == {"a": [{"b": (shown, 1)}]}


def test_a_password_may_hold_a_space():
    assert public_url(f"ftp://bob:my {SECRET}@host/a b") == "ftp://host/a b"


@pytest.mark.parametrize(
    "address", ["zip://a.txt::sftp://ann@host/b.zip", "s3://b/day=0?/key=1/*", "hf://datasets/a/b@main", "a?token=b"]
)
def test_an_address_with_no_secret_stays_as_it_is(address):
    assert public_url(address) == without_credentials(address) == address


def test_no_option_shows_or_stores_a_secret():
    assert {"address", "align_to", "features", "initial_vectors", "score_tests", "validation"} < set(HOLDERS)
    address = f"http://bob:{SECRET}@{NOWHERE}/a?sig={SECRET}"
    for name in HOLDERS:
        for value in ways_to_give(name, address):
            config = Config(**{name: value})
            assert SECRET not in f"{config!r} {config} {run_options.stored(config.given(), Config())}", value


@pytest.mark.parametrize("length", [1, 200])
def test_no_option_quotes_a_secret_when_it_refuses_a_value(length):
    address = f"http://bob:{SECRET * length}@{NOWHERE}/a?sig={SECRET}"
    for name in sorted(Config.names() - {"columns"}):  # which takes any value for a name
        with pytest.raises(ConfigError, match=f"^{name} must be") as caught:
            Config(**{name: [[address]]})
        assert SECRET not in str(caught.value)


@pytest.mark.parametrize("name", [name for name in HOLDERS if name != "address"])  # which would start Ray
def test_a_run_keeps_no_secret_whether_it_fails_or_not(name, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "raysgns")
    with web_server() as web:
        web.files["/a.txt"] = b"a 1 2\nb 2 1\n"
        for file in ("a.txt", "missing.txt"):
            address = f"{web.url}/{file}?sig={SECRET}".replace("//", f"//bob:{SECRET}@")
            try:
                train([["a", "b"]], tmp_path / file, vector_size=2, **{name: next(ways_to_give(name, address))})
                shown = ""
            except RaysgnsError as error:
                shown = "".join(traceback.format_exception(error))
            assert SECRET not in shown + caplog.text + everything_in(tmp_path)


def test_a_gated_model_shows_no_secret_and_its_page_no_path(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "raysgns")
    (pairs := tmp_path / "my tests/pairs.txt").parent.mkdir()
    pairs.write_text("t0w0 t0w1 9\nt0w0 t1w1 1\nt1w0 t1w1 8\nt2w0 t3w1 2\n")
    with web_server() as web:
        web.files["/texts/a.txt"] = "\n".join(topic_table(50)["text"].to_pylist()).encode()
        address = f"{web.url}/texts/a.txt?sig={SECRET}".replace("//", f"//bob:{SECRET}@")
        tests = {"pairs": pairs, "sequences": [address], "trained_on": address}
        train(topic_table(), tmp_path / "m", score_tests=tests, max_score_drop=2)
        assert update(tmp_path / "m", topic_table(seed=1), score_tests=tests).report.gate
    shown = everything_shown(tmp_path / "m", tmp_path / "page.html")
    assert f"{web.url}/texts/a.txt" in shown
    assert SECRET not in shown + caplog.text + everything_in(tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert "on pairs.txt" in page
    assert [part for part in (tmp_path.name, "my tests", web.url) if part in page] == []


def test_a_secret_that_an_earlier_release_stored_is_not_shown(tmp_path):
    blank = "x" * len(f"bob:{SECRET}@")  # so that the file keeps its size
    train([["a", "b"]], tmp_path / "m", score_tests={"trained_on": f"http://{blank}host/a"})
    (state,) = tmp_path.glob("m/*/state.json")
    state.write_text(state.read_text().replace(blank, f"bob:{SECRET}@"))
    assert SECRET in json.loads(state.read_text())["settled"]["score_tests"]["trained_on"][0]
    assert SECRET not in everything_shown(tmp_path / "m", tmp_path / "page.html")


@pytest.mark.parametrize("value", [f"*{SECRET}", f"!{SECRET}", f"!{SECRET}!x", f"[{SECRET}"])
def test_a_configuration_that_cannot_be_parsed_quotes_no_secret(tmp_path, value):
    (tmp_path / "a.yaml").write_text(f"storage_options:\n  secret: {value}\n")
    with pytest.raises(ConfigError, match="line 2") as caught:
        gather_options(tmp_path / "a.yaml", {})
    assert SECRET not in str(caught.value)


def test_a_message_is_short_whatever_it_quotes():
    message = str(raysgns.InputError(f"The cause: {'a://b:' * 2_000_000}. The remedy."))
    assert (message[:10], message[-11:], len(message) < 5_000) == ("The cause:", "The remedy.", True)
