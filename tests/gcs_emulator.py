"""gcp-storage-emulator with the conditional and cancelled uploads and the transcoding that it lacks.

Usage: python -m tests.gcs_emulator PORT BUCKET
"""

import itertools
import sys
from contextlib import suppress
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

_generations = itertools.count(1)
_make_object = objects._make_object_resource
_download = objects.download


def _make_object_of_new_generation(*arguments, **options):
    """The emulator numbers generations by the clock, so two quick writes could share one."""
    return _make_object(*arguments, **options) | {"generation": str(next(_generations))}


def _insert_on_condition(request, response, storage):
    """As in Google's service, generation 0 stands for an object that is not there."""
    if expected := request.query.get("ifGenerationMatch"):
        name = request.query["name"][0] if "name" in request.query else request.data["meta"]["name"]
        try:
            generation = storage.get_file_obj(request.params["bucket_name"], name)["generation"]
        except NotFound:
            generation = "0"
        if [generation] != expected:
            response.status = HTTPStatus.PRECONDITION_FAILED
            response.json({"error": {"code": 412, "message": "A precondition did not hold."}})
            return
    objects.insert(request, response, storage)


def _cancel_upload(request, response, storage):
    """The emulator shows no upload that was never finished, so only the answer is missing."""
    response.status = HTTPStatus.NO_CONTENT


def _download_as_stored(request, response, storage):
    """Google sends an object that has a content encoding whole, whatever range is asked for."""
    name = request.params["bucket_name"], request.params["object_id"]
    with suppress(NotFound):
        if storage.get_file_obj(*name).get("contentEncoding") == "gzip":
            response["Content-Encoding"] = "gzip"
            response.write_file(storage.get_file(*name))
            return
    _download(request, response, storage)


def main(port, bucket):
    objects._make_object_resource = _make_object_of_new_generation
    for _, handlers in server.HANDLERS:
        if handlers.get(server.GET) is _download:
            handlers[server.GET] = _download_as_stored
        if handlers.get(server.POST) is objects.insert:
            handlers[server.POST] = _insert_on_condition
            handlers[server.DELETE] = _cancel_upload
    server.create_server("127.0.0.1", int(port), in_memory=True, default_bucket=bucket).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
