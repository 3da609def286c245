"""Finds the classes that train has and dev or test lacks, on which a model cannot be scored."""

from collections.abc import Iterator, Mapping

from playmill.quality.finding import Finding


def missing_classes(classes: Mapping[str, Mapping[str, int]]) -> Iterator[Finding]:
    for split, counts in classes.items():
        missing = [name for name, count in counts.items() if not count and classes["train"][name]]
        if missing and any(counts.values()):
            names = ", ".join(missing[:10]) + (" and more" if len(missing) > 10 else "")
            yield Finding(
                kind="missing_class",
                recording=None,
                start=0,
                stop=0,
                evidence=f"The {split} split has no sample of class {names}.",
                remedy=f"To score those classes, record more, or put a recording with them in a folder named {split}.",
                setting=None,
                rows=0,
            )
