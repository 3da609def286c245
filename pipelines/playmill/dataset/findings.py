"""The table of findings that a version carries."""

from collections.abc import Sequence

import pyarrow as pa

from playmill.quality.finding import Finding

FINDINGS = "findings.parquet"


def findings_table(findings: Sequence[Finding]) -> pa.Table:
    types = {
        name: pa.int64() if field.annotation is int else pa.string() for name, field in Finding.model_fields.items()
    }
    return pa.Table.from_pylist([finding.model_dump() for finding in findings], pa.schema(types))
