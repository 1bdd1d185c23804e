"""A document's id leads back to its file or its line."""

import gzip

import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns.inferring import infer_files
from tests.support import counts, train, update, write_parquet


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "more").mkdir(parents=True)
    (tmp_path / "in" / "a.txt").write_text("The King left.\r\n\r\nHe was sad.")
    (tmp_path / "in" / "b.md").write_text("The queen stayed,\nand was glad.\n")
    (tmp_path / "in" / "c.csv").write_text("The puck, the goal.\n")
    (tmp_path / "in" / "more" / "d.txt.gz").write_bytes(gzip.compress(b"The team\nwon."))
    return tmp_path / "in"


@pytest.mark.parametrize("options", [{}, {"num_workers": 4}, {"incremental": True, "batch_tokens": 5}], ids=str)
def test_each_file_is_one_document_and_its_path_is_its_id(folder, options):
    model = train(folder, objective="spherical", input_format="document", **options)
    sizes = {str(folder / name): size for name, size in {"a.txt": 6, "b.md": 6, "c.csv": 4, "more/d.txt.gz": 3}.items()}
    assert dict(zip(model.dv, model.dv.counts, strict=True)) == sizes


def test_such_documents_are_updated_inferred_and_scored(folder, tmp_path):
    train(folder, tmp_path / "m", objective="spherical", input_format="document")
    (folder / "e.txt").write_text("The King\ncame back.")
    model = update(tmp_path / "m", folder, replay=1)
    assert (model.dv.index_to_key[-1], counts(model)["king"]) == (str(folder / "e.txt"), 2)

    infer_files(model, [folder], tmp_path / "out.parquet", {"input_format": "document", "use_ray": False})
    assert sorted(pq.read_table(tmp_path / "out.parquet")["key"].to_pylist()) == sorted(model.dv)
    labels = write_parquet(tmp_path / "labels.parquet", {"path": list(model.dv), "label": [1, 1, 2, 2, 1]})
    assert raysgns.evaluate(model, labels=labels)["documents"]["covered"] == 5
    with pytest.raises(raysgns.InputError, match="whose id is its path"):
        train(folder, objective="spherical", input_format="document", id_column="id")


@pytest.mark.parametrize("options", [{}, {"num_workers": 4}, {"incremental": True, "batch_tokens": 5}], ids=str)
def test_an_id_is_the_number_of_its_line(tmp_path, options):
    lines = [" " * (number % 2) if number % 5 < 2 else "a " * number for number in range(40)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    model = train(tmp_path / "a.txt", objective="spherical", **options)
    assert model.dv.index_to_key == model.dv.counts.tolist() == [number for number in range(40) if number % 5 >= 2]

    infer_files(model, [tmp_path / "a.txt"], tmp_path / "out.parquet", {"use_ray": False})
    written = pq.read_table(tmp_path / "out.parquet", columns=["key", "count"]).to_pylist()
    assert written == [{"key": number, "count": len(line.split())} for number, line in enumerate(lines)]
