"""An SFTP server on 127.0.0.1 that serves one folder to one user, built on paramiko's server side."""

import functools
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko import SFTP_OK, SFTPAttributes, SFTPHandle, SFTPServer


class SftpServer:
    def __init__(self, folder, password):
        self._folder, self._password, self._key = folder, password, paramiko.ECDSAKey.generate()
        self.port, self.connections = 0, []
        folder.mkdir()
        self.start()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port = self._listener.getsockname()[1]
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._is_stopping = False
        self._accepting.start()

    def stop(self):
        if self._is_stopping:
            return
        self._is_stopping = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # This wakes the thread that accepts.
        self._accepting.join()
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        for connection in self.connections:
            connection.close()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._is_stopping:
                return client.close()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections.append(connection := paramiko.Transport(client))
            connection.add_server_key(self._key)
            connection.set_subsystem_handler("sftp", SFTPServer, _Files, self._folder)
            with suppress(paramiko.SSHException, EOFError):
                connection.start_server(server=_Login(self._password))


class _Login(paramiko.ServerInterface):
    def __init__(self, password):
        self._password = password

    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == self._password else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


def _answering(method):
    """Turns an OSError into SFTP's code for it."""

    @functools.wraps(method)
    def answer(*arguments):
        try:
            return SFTP_OK if (result := method(*arguments)) is None else result
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)

    return answer


class _OpenFile(SFTPHandle):
    def stat(self):
        return SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, server, folder):
        self._folder = folder

    def _local(self, path):
        return Path(self._folder, self.canonicalize(path).lstrip("/"))

    @_answering
    def list_folder(self, path):
        found = []
        for each in self._local(path).iterdir():
            with suppress(FileNotFoundError):  # Another client may have renamed it since.
                found.append(SFTPAttributes.from_stat(each.stat(), each.name))
        return found

    @_answering
    def stat(self, path):
        return SFTPAttributes.from_stat(self._local(path).stat())

    @_answering
    def open(self, path, flags, attr):
        handle, descriptor = _OpenFile(flags), os.open(self._local(path), flags | getattr(os, "O_BINARY", 0), 0o666)
        handle.readfile = handle.writefile = os.fdopen(descriptor, "wb" if flags & os.O_WRONLY else "rb")
        return handle

    @_answering
    def mkdir(self, path, attr):
        self._local(path).mkdir()

    @_answering
    def remove(self, path):
        self._local(path).unlink()

    @_answering
    def rename(self, old, new):
        """Refuses to replace a file, as the protocol says."""
        self._local(new).hardlink_to(self._local(old))
        self._local(old).unlink()

    @_answering
    def posix_rename(self, old, new):
        self._local(old).replace(self._local(new))
