"""A drive's sample ids come from a hash of its parsed rows. Those below are the ids that store format 3 published."""

import pytest

from formats.writers import numbered, picture, write, write_tub, write_udacity


def udacity_with_a_cut_line(folder):
    write_udacity(folder, [3, 3])
    write(log := folder / "driving_log.csv", log.read_text()[:-60])


def first_tub_with_an_empty_record(folder):
    write_tub(folder, [4], version=1)
    write(folder / "record_1.json", "")


def second_tub_on_autopilot_with_a_cut_line(folder):
    write_tub(folder, [4, 3])
    catalog = folder / "catalog_0.catalog"
    write(catalog, catalog.read_text().replace('"user", "_index": 2', '"local", "_index": 2')[:-9])


def tensorkart(folder):
    write(folder / "img_0.png", b"")
    write(folder / "data.csv", "img_0.png,0.5,0,1,0,1\n" * 3)


@pytest.mark.parametrize(
    ("save", "first_ids"),
    [
        (udacity_with_a_cut_line, [7285279343502524825, 3072820732546799058]),
        (first_tub_with_an_empty_record, [5140302743957858473, 63000801598881150]),
        (second_tub_on_autopilot_with_a_cut_line, [8307573193037020873, 31666379628685794]),
        (tensorkart, [6704934592275207440]),
    ],
)
def test_a_drive_keeps_the_sample_ids_that_were_published(project, columns, save, first_ids):
    save(project.captures)
    for file in [*project.captures.rglob("*.jpg"), *project.captures.rglob("*.png")]:
        write(file, picture(numbered([0])[0], "BMP"))  # Its bytes depend on no encoder's version.
    found = columns()
    assert found["sample_id"][found["index"] == 0].tolist() == first_ids
