"""Reading options from a YAML file: the user's own, or a ready one by its name."""

import io
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec
import yaml

from raysgns.errors import ConfigError, did_you_mean

MOST_BYTES = 1 << 17  # also of what its aliases stand for
MOST_LEVELS = 32

_PACKAGE = Path(__file__).parents[1]
# A secret that starts with * or ! and has no quotes is taken for an alias or a tag, which PyYAML would quote.
_QUOTED_NAME = re.compile(r"""(?:(?<=alias)|(?<=anchor)|(?<=tag)|(?<=handle)) ['"]\S*""")


class _Extent(NamedTuple):
    """Of a node, with its aliases written out."""

    size: int
    levels: int


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._level = 0
        self._extents: dict[yaml.Node, _Extent] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """A few lines of aliases can stand for billions of values, so each node is measured as it is finished."""
        self._level += 1
        self._check(_Extent(0, self._level))
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        assert node
        self._level -= 1
        if not is_alias:
            self._extents[node] = self._check(self._measure(node))
        elif node not in self._extents:
            raise ValueError("an alias stands for something that holds it.")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would let the last of two equal keys win in silence."""
        names = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise yaml.MarkedYAMLError(problem=f"{repeated[0][:80]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Leaves each value's type to its option. YAML would read a column 010 as 8, and a column no as false."""
        for _, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(value, yaml.ScalarNode) and value.tag.endswith((":int", ":float", ":bool", ":timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_document(node)

    def _measure(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(max(len(node.value), 1), 1)
        children = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        return _Extent(1 + sum(size for size, _ in extents), 1 + max((levels for _, levels in extents), default=0))

    @staticmethod
    def _check(extent: _Extent) -> _Extent:
        if extent.levels > MOST_LEVELS:
            raise ValueError(f"it is nested more than {MOST_LEVELS} levels deep.")
        if extent.size > MOST_BYTES:
            raise ValueError(f"its aliases stand for more than {MOST_BYTES >> 10} KiB.")
        return extent


def ready_files() -> dict[str, Path]:
    """By name. A wheel has them inside the package, and a checkout beside it."""
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_yaml(path: str, storage_options: Mapping[str, Any]) -> dict[str, Any]:
    """A ready file's name stands for that file, unless the user has a file of the same name."""
    ready = None if os.path.isfile(path) else ready_files().get(path)
    try:
        with open(ready, "rb") if ready else fsspec.open(path, "rb", **storage_options) as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 10} KiB. Is it the input, and not a file of options?")
        stream = io.BytesIO(content)  # from a stream, errors quote no line, and so no credential
        stream.name = path
        options = yaml.load(stream, _Loader)
    except (FileNotFoundError, IsADirectoryError):
        advice = did_you_mean(Path(path).stem, ready_files()) or f" The ready ones are {', '.join(ready_files())}."
        raise ConfigError(f"Cannot read the configuration {path}: there is no such file.{advice}") from None
    # The last two are what PyYAML raises for a value that does not suit its tag.
    except (OSError, ImportError, ValueError, yaml.YAMLError, LookupError, AttributeError) as error:
        advice = ". Write UTF-8 lines of the form 'option: value', with plain spaces and no tabs."
        reason = _QUOTED_NAME.sub("", " ".join(str(error).split())) + advice * isinstance(error, yaml.YAMLError)
        raise ConfigError(f"Cannot read the configuration {path}: {reason}") from None
    if not isinstance(options, dict | None):
        raise ConfigError(f"{path} must hold lines of the form 'option: value'.")
    return {str(name): value for name, value in (options or {}).items()}
