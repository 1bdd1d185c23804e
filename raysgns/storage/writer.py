"""Changing a stored model: write new files, switch the manifest in one step, remove the old files."""

import datetime
import re
import uuid
from contextlib import suppress
from types import TracebackType
from typing import Self

from raysgns.errors import BusyError, ModelError
from raysgns.files.location import Location, explaining
from raysgns.storage.conditional_write import ConditionalWrite
from raysgns.storage.history.history import unneeded_lists
from raysgns.storage.history.row_lists import ROWS, RowLists
from raysgns.storage.lease import LEASE, LocalLease, RemoteLease
from raysgns.storage.manifest import MANIFEST, VERSION_FOLDER, Checkpoint, Manifest, Rejection, Version, find_manifest
from raysgns.storage.snapshot import write_bytes

# What a killed writer can leave behind. Nothing else in the folder is ever removed.
_LEFTOVER = re.compile(rf"{VERSION_FOLDER}|\.{MANIFEST}\.[0-9a-f]{{8}}\.tmp")


class Writer:
    """The right to write to a model's folder, held for a `with` block."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.draft: Version | None = None  # a run's result, which is written and not yet published
        self.rejection: Rejection | None = None  # the manifest's, which every commit writes

    def __enter__(self) -> Self:
        fs, path = self.folder.fs, self.folder.path
        with explaining(ModelError, f"write to {self.folder}"):
            self.folder.check_writable()
            if fs.isfile(path):
                raise ModelError(f"{self.folder} is a file. A model is a folder: choose another output.")
            self._existed = fs.exists(path)
            if not self._existed and self.folder.lacks_bucket():
                raise ModelError(f"Cannot write to {self.folder}: its bucket does not exist. Create it first.")
            names = self.folder.names()
            other = next((name for name in names if not self._is_own(name)), None)
            if other and find_manifest(self.folder) is None:
                raise ModelError(f"{self.folder} holds {other!r} and is not a model. Choose a new or empty folder.")
            self.folder.make_folder()
            self._lease = LocalLease(self.folder) if self.folder.is_local else RemoteLease(self.folder)
        try:
            self.manifest = find_manifest(self.folder) or Manifest()
            self.rejection = self.manifest.rejection
        except BaseException:
            self._lease.release()
            raise
        self._first_generation = self.manifest.generation
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        is_empty = False
        with suppress(Exception):  # tidying must not hide why the block ended
            names = self.folder.names()
            lists = RowLists(self.folder)
            has_changed = self.manifest.generation != self._first_generation or error or not self.manifest.model
            list_names = lists.names() if has_changed else []
            self._check_unchanged()
            is_empty = not self.manifest.model and not self.manifest.checkpoint
            if is_empty and self.manifest.generation:
                self.folder.fs.rm_file((self.folder / MANIFEST).path)
            self._sweep(names)
            lists.remove(unneeded_lists(list_names, self.folder, self.manifest))
        self._lease.release()
        if is_empty and self.folder.is_local:
            with suppress(OSError):
                self.folder.fs.rm_file((self.folder / LEASE).path)
            if not self._existed:
                with suppress(OSError):
                    self.folder.fs.rmdir(self.folder.path)

    def new_version(self) -> Location:
        folder = self.folder / f"v{self.manifest.generation + 1}-{uuid.uuid4().hex[:8]}"
        with explaining(ModelError, f"write to {self.folder}"):
            folder.make_folder()
        return folder

    def with_file(self, version: Version, name: str, content: bytes) -> Version:
        """Adds or replaces a file of a version that has not been committed."""
        with explaining(ModelError, f"write to {self.folder}"):
            size = write_bytes(self.folder / version.folder / name, content)
        return version.model_copy(update={"files": version.files | {name: size}})

    def publish(self, version: Version, keep_versions: int) -> None:
        """Makes it the model, under the next number. Versions that were rolled back go, and so do the oldest."""
        numbered, current = self.manifest.numbered(), self.manifest.model
        earlier = [each for number, each in numbered.items() if current and number <= (current.number or 0)]
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        new = version.model_copy(update={"number": max(numbered, default=0) + 1, "published": now})
        self.commit(new, None, [*earlier, new][-keep_versions:-1], keep_versions)

    def commit(
        self,
        model: Version | None,
        checkpoint: Checkpoint | None,
        kept: list[Version] | None = None,
        keep_versions: int | None = None,
    ) -> None:
        """The last two stay as they are, unless they are given."""
        manifest = Manifest(
            generation=self.manifest.generation + 1,
            model=model,
            kept=self.manifest.kept if kept is None else kept,
            keep_versions=keep_versions or self.manifest.keep_versions,
            checkpoint=checkpoint,
            rejection=self.rejection,
        )
        with explaining(ModelError, f"write to {self.folder}"):
            names, write = self.folder.names(), ConditionalWrite(self.folder / MANIFEST)
            self._check_unchanged()
            if not write.replace(manifest.model_dump_json(indent=1).encode()):
                raise self._overtaken()
            self.manifest = manifest.model_copy(deep=True)
            self._sweep(names)

    def _is_own(self, name: str) -> bool:
        """Whether a writer may have left it before there was a manifest."""
        if name == ROWS:
            return RowLists(self.folder).names() == (self.folder / ROWS).names()
        return name == LEASE or bool(_LEFTOVER.fullmatch(name))

    def _check_unchanged(self) -> None:
        self._lease.check()
        if (find_manifest(self.folder) or Manifest()).generation != self.manifest.generation:
            raise self._overtaken()

    def _overtaken(self) -> BusyError:
        return BusyError(f"Another process changed {self.folder} during this run, so this run was not saved.")

    def _sweep(self, names: list[str]) -> None:
        """Only `names` may go. They were listed before the last check of the lease, so none is a successor's."""
        named = self.manifest.versions()
        for name in self.folder.names():
            if _LEFTOVER.fullmatch(name) and name in names and name not in named:
                with suppress(OSError):  # the next save tries again
                    self.folder.fs.rm((self.folder / name).path, recursive=True)
