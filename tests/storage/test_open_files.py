"""Systems that allow few open files, or that keep an open file under another name."""

import os
import subprocess
import sys
import tempfile

from tests.support import counts, train


def test_a_model_of_many_servers_holds_no_file_open(corpus, tmp_path):
    train(corpus, tmp_path, objective="spherical", num_servers=48, num_workers=4, epochs=1)
    program = """if True:
        import resource, sys, raysgns
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        models = [raysgns.load(sys.argv[1]) for _ in range(10)]
        print({(len(model.wv.most_similar("t0w0")), len(model.dv.vectors)) for model in models})
    """
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).strip() == "{(10, 600)}"


def test_a_run_with_no_output_survives_a_scratch_folder_that_cannot_go(tmp_path, monkeypatch):
    unlink = os.unlink

    def unlink_as_nfs(path, *, dir_fd=None):
        if str(path).endswith(".npy"):
            os.rename(path, f"{path}.nfs0001", src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        else:
            unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink_as_nfs)
    model = train([["a", "b", "a"]])
    assert list(tmp_path.rglob("*.nfs0001"))
    assert (counts(model), model.wv.vectors.shape) == ({"a": 2, "b": 1}, (2, 16))
