"""Reads a recording for the pixels that each of its steps shows, with no store and no recipe."""

from playmill.config.stages import ReadSettings
from playmill.formats.reader import Source, VideoRequest
from playmill.sessions.reading import read_with_its_reader
from playmill.sessions.sink import SessionSink
from playmill.sessions.survey import recordings_at


def frames_of_steps(project, **chosen):
    settings, frames = project.settings(**chosen), []

    class KeepsFrames(SessionSink):
        def add_video(self, image, count, read):
            for block in read(VideoRequest(None, block_frames=7)):
                frames.extend(block["frames"])
                yield block

    (capture,) = recordings_at(project.captures, settings)
    source = Source(capture.files, ReadSettings.of(settings))
    recording = read_with_its_reader(source, KeepsFrames(None, lambda _: None, source.limits, None))[1]
    return [frames[slot] for slot in recording.rows["frames"][:, 0]]
