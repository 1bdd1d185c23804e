"""Reading options from a YAML file."""

from collections.abc import Mapping
from typing import Any

import fsspec
import yaml

from raysgns.errors import ConfigError


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [str(key.value) for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.MarkedYAMLError(problem=f"{repeated[0]} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Leaves each value's type to its option. YAML would read a column 010 as 8, and a column no as false."""
        for _, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(value, yaml.ScalarNode) and value.tag.endswith((":int", ":float", ":bool", ":timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_document(node)


def read_yaml(path: str, storage_options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        with fsspec.open(path, "rb", **storage_options) as file:
            options = yaml.load(file, _UniqueKeyLoader)  # from a stream, errors quote no line, and so no credential
    except (OSError, ImportError, ValueError, yaml.YAMLError) as error:
        advice = ". Write UTF-8 lines of the form 'option: value', with plain spaces and no tabs."
        reason = " ".join(str(error).split()) + advice * isinstance(error, yaml.YAMLError)
        raise ConfigError(f"Cannot read the configuration {path}: {reason}") from None
    if not isinstance(options, dict | None):
        raise ConfigError(f"{path} must hold lines of the form 'option: value'.")
    return {str(name): value for name, value in (options or {}).items()}
