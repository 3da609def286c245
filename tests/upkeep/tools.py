import playmill
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest, versions


def contents(folder):
    """Without the locks, the audits' profiles and other caches, which are made again whenever they are missing."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("profile-"))
    return {path: path.read_bytes() for path in files if path.suffix not in (".lock", ".cache")}


def flip_a_byte(path):
    """In place, so that every hard link suffers."""
    with path.open("r+b") as file:
        middle = path.stat().st_size // 2
        file.seek(middle)
        byte = file.read(1)[0]
        file.seek(middle)
        file.write(bytes([byte ^ 0xFF]))


def session_of(project, version, path):
    (source,) = (each for each in read_manifest(version).sources if each.path == path)
    return project.store / "sessions" / source.session


def published(project):
    return {version.folder for version in versions(Store(project.store))}


def places(version):
    """Each sample's split and day."""
    tables = [playmill.open_dataset(version, name).labels for name, n in read_manifest(version).samples.items() if n]
    return {row.sample_id: (row.split, row.day) for table in tables for row in table.itertuples()}
