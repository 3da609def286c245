from formats.handmade import alphacats, flat_npz, steps


def test_the_commoner_game_is_built_and_the_other_is_told_what_to_do(project, columns):
    (project.captures / "a.npz").write_bytes(flat_npz(alphacats(50)))
    project.record_arrays("b.npz", **steps(seed=1))
    project.record_arrays("c.npz", **steps(seed=2))
    assert set(columns()["recording"]) == {"b.npz", "c.npz"}
    reason = project.verdicts()["a.npz"].reason
    assert all(part in reason for part in ("X_history 58×16", "frames 6×8×3", "schema_from"))
    assert set(columns(schema_from="a.npz")["recording"]) == {"a.npz"}


def test_another_tools_file_is_told_what_it_is_and_what_is_read(project, rejection):
    (project.captures / "a.demo").write_bytes(b"\x1f\x8b\x08" + bytes(99))
    rejection("unknown_format", "gzip", ".demo")


def test_content_decides_the_format_whatever_the_extension(project):
    project.record_arrays("a.demo", **steps())
    assert project.verdicts()["a.demo"].session.format == "arrays"
