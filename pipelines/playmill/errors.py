"""Errors whose message is written for the user: what happened, why, and what to do."""


class PlaymillError(Exception):
    """Something that the user can mend."""


class SettingsError(PlaymillError):
    """A setting is wrong, or does not suit the recordings or the machine."""


class RecordingError(PlaymillError):
    """One recording cannot be used. The message leaves out its path, which the caller adds."""


class BrokenFileError(RecordingError):
    """A file's bytes are incomplete or damaged, as they are while a recorder is still writing."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Copy it again from its source, or delete it.")
        self.cause = cause


def sentence(error: PlaymillError | OSError) -> str:
    if isinstance(error, PlaymillError):
        return str(error)
    return f"{error.filename or 'A file'} could not be read or written: {error.strerror or error}."
