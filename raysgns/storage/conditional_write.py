"""Replacing a small file only if nobody else has replaced it, on the stores that can promise that."""

from typing import Any

from raysgns.files.location import Location


class ConditionalWrite:
    """Notes which version of a file is there now."""

    def __init__(self, file: Location) -> None:
        self._file, self._condition = file, _condition(file)

    def replace(self, content: bytes) -> bool:
        """False if the file is no longer the one that was noted, and so was left alone."""
        file = self._file
        if self._condition is not None:
            try:
                file.fs.pipe_file(file.path, content, **self._condition)
                return True
            except Exception:
                # Stores differ in how they say that the condition failed, and some take no condition at all.
                if _condition(file) != self._condition:
                    return bool(file.fs.cat_file(file.path) == content)  # as it is after a call that was repeated
        with file.replacing() as stream:
            stream.write(content)
        return True


def _condition(file: Location) -> dict[str, Any] | None:
    if not file.speaks("s3", "gcs", "abfs"):
        return None
    file.fs.invalidate_cache()
    try:
        info = file.fs.info(file.path)
    except FileNotFoundError:
        return {"mode": "create"}
    if file.speaks("s3"):
        return {"IfMatch": info["ETag"]}
    if file.speaks("gcs"):
        return {"if_generation_match": int(info["generation"])}
    return {"if_match": info["etag"]}
