"""Finding earlier files' rows in new files. The steps go from the surest to the least sure."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from posixpath import split, splitext
from typing import NamedTuple, TypeVar

import numpy as np

from raysgns.arrays import Array
from raysgns.data.subsets.fingerprints import RunFinder, is_cyclic, ordered_sum
from raysgns.files.delta import Origin
from raysgns.lifecycle.new_rows.evidence import (
    MOST_PEERS,
    Hit,
    SampleIndex,
    Verdict,
    is_telling,
    judge_overlap,
    judge_whole,
)
from raysgns.lifecycle.new_rows.overlaps import EndIndex, join_overlaps, take_overlaps
from raysgns.lifecycle.new_rows.pool import FileRows, NewFile, Pool, Tally, likeliest_first
from raysgns.storage.history.finding import may_be_rotated, stem_of
from raysgns.storage.history.records import OLD

Side = TypeVar("Side", bound=FileRows)
_PART = re.compile(r"part[-._](?:[mr]-)?(\d+)")


class Doubt(NamedTuple):
    """These new files may or may not hold rows of those earlier ones."""

    files: Sequence[NewFile]
    earlier: Sequence[FileRows]

    def stands(self) -> bool:
        has_free_rows = any(file.accounted < file.rows for file in self.files)
        return has_free_rows and any(each.carried < max(each.rows, 1) for each in self.earlier)

    def settle_as_old(self) -> None:
        """Without the earlier rows' hashes, nothing tells which rows are theirs."""
        pool = Pool(likeliest_first(self.files, self.earlier))
        for each in self.earlier:
            if each.hashes is not None:
                pool.take(each, np.flatnonzero(each.is_unfound))
        if any(each.hashes is None for each in self.earlier):
            for file in self.files:
                file.account_for(np.flatnonzero(file.is_free), OLD)


class Matching:
    def __init__(
        self,
        files: Sequence[NewFile],
        earlier: Sequence[FileRows],
        replaced: Sequence[FileRows],
        continues_line: Callable[[NewFile, FileRows], bool],
    ) -> None:
        """The `replaced` files are found only where one comes back as it was.

        `continues_line` tells whether a file begins with the bytes of an earlier one, which ended within a line.
        """
        self._files = sorted((file for file in files if file.rows), key=lambda file: file.rows)
        self._earlier = [each for each in earlier if each.rows]
        self._replaced = replaced
        self._continues_line = continues_line
        self._taken_urls = {each.url for each in earlier}
        self._index = SampleIndex(self._earlier)
        self._sampled: dict[NewFile, Array] = {}  # the hashes of earlier files' samples that each has
        self._doubts: list[Doubt] = []

    def run(self) -> list[Doubt]:
        """Accounts for every row that is an earlier one, or that a smaller new file has too."""
        self._follow_tables()
        self._match_copies()
        self._match_growth()
        self._sampled = {file: self._index.values_in(file.own_hashes) for file in self._open_files()}
        self._match_within()
        self._match_across()
        self._settle_plain_doubts()
        self._match_edits()
        self._match_joined_edits()
        join_overlaps(self._open_files())
        return [doubt for doubt in self._doubts if doubt.stands()]

    def _open_files(self) -> list[NewFile]:
        return [file for file in self._files if file.accounted < file.rows]

    def _follow_tables(self) -> None:
        """A Delta table's log says which files were made by copying rows, so no evidence is needed."""
        for table in {file.table for file in self._files} - {""}:
            earlier = [each for each in self._earlier if each.table == table]
            by_name = defaultdict(list)
            for each in reversed(earlier):
                by_name[stem_of(each.url), *each.partition.values()].append(each)
            copies = []
            for file in (file for file in self._files if file.table == table):
                # It has come back, or moved with its table, or has another deletion vector.
                for same in (states := by_name[stem_of(file.url), *file.partition.values()]):
                    if same.summary_text == file.summary_text and not file.accounted:
                        _begin_as(file, same)
                    elif file.accounted < file.rows and same.hashes is not None:
                        Pool([file]).take(same, np.arange(same.rows))
                if file.origin is Origin.COPY and not states:
                    copies.append(file)
            pool = Pool(copies) if copies else None
            for each in earlier:
                if each.is_wanted and each.origin is Origin.COPY and each.hashes is not None:
                    if pool:
                        pool.take(each, np.flatnonzero(each.is_unfound))
                    each.has_just_left = False  # the rows that are left over were deleted

    def _match_copies(self) -> None:
        """The same rows in the same order: a file that was renamed, compressed, converted or copied."""
        alike = defaultdict[str, list[FileRows]](list)
        for each in (*self._earlier, *self._replaced):
            alike[each.summary_text].append(each)
        peers = defaultdict[tuple[str, str], list[FileRows]](list)  # by summary, with the digest and with none
        for file in self._open_files():
            similar = [peers[file.summary_text, digest] for digest in (file.digest, "")]
            others = [each for some in similar for each in some[-MOST_PEERS:] if not _are_even_parts(file, each)]
            originals = [
                each for each in alike[file.summary_text] + others if file.may_hold(each) and _is_copy(file, each)
            ]
            if originals and not file.accounted:
                _begin_as(file, max(originals, key=lambda each: (each.is_wanted, each.url == file.url)))
            else:
                for some in similar:
                    some.append(file)

    def _match_growth(self) -> None:
        """A file that has just left, with more rows after it. This needs no earlier hashes, and no sorting."""
        wanted = sorted((each for each in self._earlier if each.is_wanted), key=lambda each: -each.rows)
        by_first_row = defaultdict[int, list[FileRows]](list)
        for each in wanted:
            by_first_row[each.summary.first].append(each)
        at_url = {each.url: [each] for each in wanted}
        states = defaultdict[int, list[FileRows]](list)  # by their first row: what a file may have been on the way
        for each in self._earlier if wanted else ():
            states[each.summary.first].append(each)
        for file in self._open_files():
            for each in by_first_row[file.summary.first] + at_url.get(file.url, []):
                if each.is_wanted and each.rows <= file.rows and not file.accounted and file.may_hold(each):
                    self._try_growth(file, each, states[file.summary.first])
            states[file.summary.first].append(file)

    def _try_growth(self, file: NewFile, earlier: FileRows, states: Sequence[FileRows]) -> None:
        summary = earlier.summary
        last = earlier.rows - 1
        if int(file.own_hashes[last]) == summary.last:
            if _begins_with(file, earlier):
                # Copies of a growing log are its beginnings too, and the longest has the most of its rows.
                later = [each for each in states if earlier.rows < each.rows <= file.rows and file.may_hold(each)]
                later.sort(key=lambda each: -each.rows)
                _begin_as(file, next((each for each in later if _begins_with(file, each)), earlier))
                earlier.mark_found(slice(None))
        elif (
            file.is_text
            and may_be_rotated(file.url, earlier.url)
            and ordered_sum(file.own_hashes[:last]) == summary.ordered_without_last(earlier.rows)
            and self._continues_line(file, earlier)
        ):
            _begin_as(file, earlier, last)

    def _match_within(self) -> None:
        """Whole files within one file: earlier ones, and smaller ones that are new too."""
        peers = SampleIndex(self._open_files(), are_new=True)
        ranks: dict[FileRows, int] = {file: rank for rank, file in enumerate(self._files)}
        for file in self._open_files():
            hits = self._index.hits(self._sampled[file])
            if ranks[file]:
                smaller = (
                    hit for hit in peers.hits(peers.values_in(file.own_hashes)) if ranks[hit.earlier] < ranks[file]
                )
                # One with the same rows in the same order has been found to be no copy.
                others = (hit for hit in smaller if hit.earlier.summary_text != file.summary_text)
                hits += [hit for hit in others if not _are_even_parts(file, hit.earlier)]
            hits = [hit for hit in hits if hit.is_full and hit.earlier is not file.begins_as]
            hits = [hit for hit in hits if hit.earlier.rows <= file.rows and file.may_hold(hit.earlier)]
            if hits:
                self._take_within(file, sorted(hits, key=lambda hit: (-hit.earlier.rows, not hit.earlier.is_wanted)))

    def _take_within(self, file: NewFile, hits: Sequence[Hit]) -> None:
        pool = Pool([file])
        runs = RunFinder(file.own_hashes)
        for hit in hits:
            earlier = hit.earlier
            if earlier.rows <= pool.rows:
                starts = runs.find(earlier.summary.ordered, earlier.rows, pool.rows_with(earlier.summary.first))
                if len(starts):
                    earlier.hashes = file.own_hashes[starts[0] : starts[0] + earlier.rows]
                self._take_whole(hit, pool, starts[:2].tolist())

    def _match_across(self) -> None:
        """Whole earlier files whose rows are spread over several new ones."""
        if len(files := self._open_files()) < 2:
            return
        sampled = np.unique(np.concatenate([self._sampled[file] for file in files]))
        hits = {hit.earlier: hit for hit in self._index.hits(sampled) if hit.is_full and not hit.earlier.carried}
        for earlier in _by_place(sorted(hits, key=lambda each: (not each.is_wanted, -each.rows))):
            if len(holders := [file for file in files if file.may_hold(earlier[0])]) > 1:
                pool = Pool(likeliest_first(holders, earlier))
                for each in earlier:
                    self._take_whole(hits[each], pool, [])

    def _take_whole(self, hit: Hit, pool: Pool, starts: list[int]) -> None:
        """`starts` are where the earlier file's rows stand in their order, in the pool's one file."""
        start = starts[0] if starts else None
        earlier = hit.earlier
        first = pool.files[0]
        if earlier.hashes is None:
            verdict = Verdict.UNSURE if earlier.is_wanted else Verdict.UNRELATED
        else:
            is_named_alike = may_be_rotated(first.url, earlier.url) or may_be_rotated(earlier.url, first.url)
            has_grown = start == 0 and first.is_text and is_named_alike
            verdict = judge_whole(hit, earlier.hashes, pool, len(starts), has_grown)
        follows_old_rows = start and not first.is_free[start - 1]
        if verdict is Verdict.CARRIED or (verdict is Verdict.UNSURE and follows_old_rows):
            pool.take(earlier, np.arange(earlier.rows))
        elif verdict is Verdict.UNSURE:
            suspects = [file for file in pool.files if not hit.found.isdisjoint(self._sampled[file].tolist())]
            # A log that has grown, or has taken the name of one, gets its rows in order.
            if not all(file.is_text and (file.begins_as or file.url in self._taken_urls) for file in suspects):
                self._doubts.append(Doubt(suspects, [earlier]))

    def _settle_plain_doubts(self) -> None:
        """Files that hold other old rows were made of old files. So were those whose rows add up to theirs."""
        by_file = defaultdict[NewFile, list[Doubt]](list)
        for doubt in self._doubts:
            if doubt.stands() and doubt.earlier[0].hashes is not None and any(file.accounted for file in doubt.files):
                doubt.settle_as_old()
            elif len(doubt.files) == 1:
                by_file[doubt.files[0]].append(doubt)
        for doubts in (*by_file.values(), self._doubts):
            standing = [doubt for doubt in doubts if doubt.stands()]
            files = list(dict.fromkeys(file for doubt in standing for file in doubt.files))
            earlier = list(dict.fromkeys(each for doubt in standing for each in doubt.earlier))
            total = sum(int(file.free_hashes().sum()) for file in files)
            if files and (total - sum(each.summary.total for each in earlier)) % 2**64 == 0:
                Doubt(files, earlier).settle_as_old()
                for each in earlier:
                    each.mark_found(slice(None))

    def _match_edits(self) -> None:
        """A file of which some rows were deleted or changed, or only some were copied."""
        at_url = {each.url: [each] for each in self._earlier if each.is_wanted}
        ends = EndIndex(self._earlier)
        for file in self._open_files():
            hits = [hit for hit in self._index.hits(self._sampled[file]) if hit.has_own]
            for hit in hits:
                is_mostly_there = 2 * len(hit.found) > len(set(hit.earlier.summary.sample))
                if hit.earlier.is_wanted and is_mostly_there and hit.earlier.hashes is None:
                    self._doubts.append(Doubt([file], [hit.earlier]))
            related = dict.fromkeys(at_url.get(file.url, []) + [hit.earlier for hit in hits])
            take_overlaps(file, [*related, *ends.newest_in(file)])
            new = None
            for each in related:
                if file.accounted and each.carried < each.rows:  # it may share rows with a file that was found
                    each.mark_found(np.isin(each.ids, file.ids[~file.is_free]) & (each.ids != OLD))
                if each.carried < each.rows and file.may_hold(each) and each.hashes is not None:
                    new = new or Tally.of(file.free_hashes())
                    if self._take_shared(file, each, new):
                        new = None

    def _match_joined_edits(self) -> None:
        """The same, of files that have just left and were also joined or parted."""
        wanted = [each for each in self._earlier if each.is_wanted]
        for files in _by_place(self._open_files()) if wanted else ():
            earlier = [
                each for each in wanted if each.is_wanted and files[0].may_hold(each) and each.hashes is not None
            ]
            if not earlier:
                continue
            old = Tally.of(np.concatenate([each.unfound_hashes() for each in earlier]))
            judge = partial(judge_overlap, have_just_left=True, is_labelled=files[0].is_labelled)
            made = [file for file in files if judge(old, Tally.of(file.free_hashes())) is Verdict.CARRIED]
            if made:
                Doubt(made, earlier).settle_as_old()
            if rest := [file for file in files if file not in made]:
                new = Tally.of(np.concatenate([file.free_hashes() for file in rest]))
                verdicts = {each: judge(Tally.of(each.unfound_hashes()), new) for each in earlier}
                Doubt(rest, [each for each in earlier if verdicts[each] is Verdict.CARRIED]).settle_as_old()
                self._doubts += [Doubt(rest, [each]) for each in earlier if verdicts[each] is Verdict.UNSURE]

    def _take_shared(self, file: NewFile, earlier: FileRows, new: Tally) -> bool:
        if not earlier.has_just_left and earlier.hashes is not None and is_cyclic(earlier.hashes):
            return False
        verdict = judge_overlap(Tally.of(earlier.unfound_hashes()), new, earlier.has_just_left, file.is_labelled)
        if verdict is Verdict.CARRIED:
            Doubt([file], [earlier]).settle_as_old()
        elif verdict is Verdict.UNSURE:
            self._doubts.append(Doubt([file], [earlier]))
        return verdict is Verdict.CARRIED


def _is_copy(file: NewFile, earlier: FileRows) -> bool:
    """Of two files with the same rows. Other bytes in one format may be other columns, such as another day's times."""
    if earlier.is_wanted or file.digest == earlier.digest or file.url == earlier.url:
        return True
    is_converted = splitext(file.url)[1] != splitext(earlier.url)[1]
    return is_converted or (is_telling(file.own_hashes) and not is_cyclic(file.own_hashes))


def _are_even_parts(file: NewFile, other: FileRows) -> bool:
    """Of two new files. A job that deals equal rows out to its parts may write the same bytes twice."""
    (folder, name), (other_folder, other_name) = split(file.url), split(other.url)
    part, other_part = _PART.match(name), _PART.match(other_name)
    are_parts = part and other_part and folder == other_folder and part[1] != other_part[1]
    return bool(are_parts) and other.hashes is not None and not is_telling(other.hashes)


def _begins_with(file: NewFile, earlier: FileRows) -> bool:
    return ordered_sum(file.own_hashes[: earlier.rows]) == earlier.summary.ordered


def _begin_as(file: NewFile, earlier: FileRows, rows: int | None = None) -> None:
    file.account_for(slice(earlier.rows if rows is None else rows), earlier.ids[:rows])
    file.begins_as = earlier
    earlier.mark_found(slice(None))


def _by_place(files: Iterable[Side]) -> Iterable[list[Side]]:
    """Groups of files that are alike as to which others they may share rows with."""
    groups = defaultdict(list)
    for file in files:
        groups[file.table, file.origin, file.has_just_left, *file.partition.items()].append(file)
    return groups.values()
