import dagster as dg
import numpy as np
import pytest

from support.columns import labels_of, record, take_calls, write_functions
from support.graph import shown, unsynced

pytestmark = pytest.mark.graph


def test_each_column_is_an_asset_between_the_merged_set_and_the_label_tables(deployment):
    project, instance = deployment.project, deployment.instance
    write_functions(project)
    (project.folder / "playmill.toml").write_text(
        '[columns]\nvector = "own.py:vector"\n"größe" = "own.py:odd"', "utf-8"
    )
    first = record(project, "2026-01-01/a.npz", 100)
    deployment.settle()
    node = deployment.defs().resolve_asset_graph().get(dg.AssetKey("column_vector"))
    assert (node.parent_keys, node.child_keys) == ({dg.AssetKey("merged_set")}, {dg.AssetKey("label_tables")})
    lineage = shown(instance, "label_tables")["dagster/column_lineage"].deps_by_column
    assert lineage["vector"] == [dg.TableColumnDep(dg.AssetKey("column_vector"), "vector")]
    assert (take_calls(project), unsynced(instance, deployment.defs())) == (first.tolist(), set())

    second = record(project, "2026-01-02/b.npz", 200)
    assert deployment.run("build", only=["column_vector"]).success
    assert take_calls(project) == second.tolist()
    assert deployment.run("build", only=["label_tables"]).success
    assert (take_calls(project), unsynced(instance, deployment.defs())) == ([], set())
    assert np.stack(labels_of(project.look().latest.folder).vector)[:, 0].tolist() == [*first, *second]
