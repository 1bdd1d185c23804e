"""What runs have settled about the columns of their input. A model keeps it, so that its updates agree with it."""

from typing import Literal

from pydantic import BaseModel

# What a column of keys mostly holds. Among anything but names, words such as NA stand for a missing value.
Spelling = Literal["names", "numbers", "hashes", "times"]
KeyType = Literal["int64", "string"]


class SettledKeys(BaseModel, frozen=True):
    type: KeyType | None = None
    spelling: Spelling | None = None


class PlainGap(BaseModel, frozen=True):
    """A session_gap with no unit keeps its length when later times come in another unit."""

    text: str
    step: float  # the seconds that a gap of 1 stands for


class SettledColumns(BaseModel, frozen=True):
    """Names are in lower case, without surrounding spaces."""

    column: str | None = None  # the one that was taken for want of the option
    passed_over: tuple[str, ...] = ()  # those beside it that could have been taken
    lacking: tuple[str, ...] = ()  # used columns that some file did not have
    keys: SettledKeys = SettledKeys()
    ids: SettledKeys = SettledKeys()
    groups: dict[str, SettledKeys] = {}
    plain_gap: PlainGap | None = None

    def with_types(self, key_type: KeyType, id_type: KeyType | None) -> "SettledColumns":
        """A model's own types are the last word, and all that one of an earlier format has."""
        keys = SettledKeys(type=key_type, spelling=self.keys.spelling)
        return self.model_copy(update={"keys": keys, "ids": SettledKeys(type=id_type, spelling=self.ids.spelling)})
