"""Defines `Build`, which `playmill.build` returns."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from playmill.model.summary import Summary


@dataclass(frozen=True, repr=False)
class Build:
    """The result of `build`: the version that is current, and what became of each recording.

    It has the fields that `playmill run --json` prints. It is also a path, that of the version's folder.

    Example:
        ```python
        version = playmill.build("captures", "store")
        print(version.samples["train"])
        rejected = [each["path"] for each in version.recordings if each["status"] == "rejected"]
        data = playmill.open_dataset(version)
        ```
    """

    dataset: Path
    """The version's folder."""
    device: str
    """Where the shards were made, such as "cpu"."""
    samples: dict[str, int]
    """The number of samples in each split."""
    recordings: list[dict[str, Any]]
    """A dict for each recording: `path`, `day`, `status`, `samples`, `code`, `reason`, `warnings`, `warning_codes`."""
    dropped: dict[str, int]
    """The number of samples that were left out, by cause."""
    warnings: list[str]
    """The warnings about the dataset as a whole."""
    warning_codes: list[str]
    """The code of each of `warnings`."""
    _summary: Summary = field(compare=False)

    def as_json(self) -> dict[str, Any]:
        """Returns the object that `playmill run --json` prints, as in `json.dumps(version.as_json())`."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return values | {"dataset": str(self.dataset), "error": None}

    def __fspath__(self) -> str:
        return str(self.dataset)

    def __repr__(self) -> str:
        return self._summary.as_text()

    def _repr_html_(self) -> str:
        return self._summary.as_html()
