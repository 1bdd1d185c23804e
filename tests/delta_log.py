"""Commits that deltalake can read but not write."""

import json
import struct
import uuid
import zlib

import numpy as np


def z85(content):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(content + bytes(-len(content) % 4), ">u4").tolist()
    return "".join(digits[word // 85**place % 85] for word in words for place in range(4, -1, -1))


def commit(path, operation, actions):
    number = len(list(path.glob("_delta_log/*.json")))
    lines = [{"commitInfo": {"operation": operation}}, *actions]
    (path / f"_delta_log/{number:020}.json").write_text("\n".join(map(json.dumps, lines)))


def added_by(path, version):
    """The entry of the first file that this commit added."""
    actions = map(json.loads, (path / f"_delta_log/{version:020}.json").read_text().splitlines())
    return next(action["add"] for action in actions if "add" in action)


def removal_of(add):
    return {"remove": {"path": add["path"], "dataChange": True, "deletionVector": add.get("deletionVector")}}


def hide_rows(path, numbers, is_inline=True, version=0, also=()):
    """Commits a deletion vector for the file that `version` added, and the actions in `also`."""
    add = added_by(path, version)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0)
    bitmap += struct.pack(f"<IIHHI{len(numbers)}H", 12346, 1, 0, len(numbers) - 1, 16, *numbers)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": z85(bitmap),
        "sizeInBytes": len(bitmap),
        "cardinality": len(numbers),
    }
    if not is_inline:
        name = uuid.UUID(int=7)
        framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (path / f"deletion_vector_{name}.bin").write_bytes(framed)
        vector |= {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
    commit(path, "DELETE", [removal_of(add), {"add": add | {"deletionVector": vector}}, *also])
