from gramgp.support.atomic_write import write_atomically


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "model.json").touch(mode=0o600)
    write_atomically(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
