"""Reads and makes the mouse's own movement, which a game that locks the pointer uses in place of its position.

`log_input.py --raw-mouse` calls `listen`, and `play.py --raw-mouse` calls `mover`.
"""

import ctypes
import struct
import sys
from ctypes import wintypes

WM_INPUT, RID_INPUT, RIDEV_INPUTSINK, HWND_MESSAGE, MOUSE_MOVE_ABSOLUTE = 0xFF, 0x10000003, 0x100, -3, 1
GENERIC_DESKTOP_PAGE, MOUSE_USAGE, MOUSEEVENTF_MOVE = 1, 2, 1


def on_windows(on_move):
    user32 = ctypes.WinDLL("user32", use_last_error=True)
    user32.CreateWindowExW.restype = wintypes.HWND
    parent = wintypes.HWND(HWND_MESSAGE)  # The window only takes messages, and is never shown.
    window = user32.CreateWindowExW(0, "STATIC", None, 0, 0, 0, 0, 0, parent, None, None, None)
    device = struct.pack("HHIP", GENERIC_DESKTOP_PAGE, MOUSE_USAGE, RIDEV_INPUTSINK, window or 0)  # RAWINPUTDEVICE
    if not user32.RegisterRawInputDevices(device, 1, len(device)):
        raise ctypes.WinError(ctypes.get_last_error())
    header, body = struct.calcsize("IIPP"), struct.Struct("HIIiiI")  # RAWINPUTHEADER, RAWMOUSE
    message, data = wintypes.MSG(), ctypes.create_string_buffer(header + body.size)
    while user32.GetMessageW(ctypes.byref(message), None, 0, 0) > 0:
        if message.message == WM_INPUT:
            handle, size = wintypes.HANDLE(message.lParam), wintypes.UINT(len(data))
            if user32.GetRawInputData(handle, RID_INPUT, data, ctypes.byref(size), header) > 0:
                flags, _, _, dx, dy, _ = body.unpack_from(data, header)
                if (dx or dy) and not flags & MOUSE_MOVE_ABSOLUTE:
                    on_move(dx, dy)
        user32.DispatchMessageW(ctypes.byref(message))


def on_x11(on_move):
    from Xlib.display import Display  # pynput installs it on Linux.
    from Xlib.ext import ge, xinput

    display = Display()
    opcode = display.display.get_extension_major(xinput.extname)
    # Before version 2.1, raw events stop while a game grabs the pointer.
    xinput.XIQueryVersion(display=display.display, opcode=opcode, major_version=2, minor_version=2)
    display.screen().root.xinput_select_events([(xinput.AllMasterDevices, xinput.RawMotionMask)])
    while True:
        if (event := display.next_event()).type == ge.GenericEventCode:
            # An xXIRawEvent ends with a mask of the axes that moved, their accelerated values, and their raw ones.
            mask_words, mask = struct.unpack_from("=12xH8xI", event.data)
            values = list(struct.iter_unpack("=iI", event.data[22 + 4 * mask_words :]))
            raw = (whole + fraction / 2**32 for whole, fraction in values[len(values) // 2 :])
            dx, dy = (next(raw) if mask & axis else 0 for axis in (1, 2))
            if dx or dy:
                on_move(dx, dy)


def mover():
    """Returns a function of dx and dy that moves the mouse. pynput only sets a position, which such games ignore."""
    if sys.platform == "win32":
        return lambda dx, dy: ctypes.WinDLL("user32").mouse_event(MOUSEEVENTF_MOVE, dx, dy, 0, None)
    from Xlib.display import Display
    from Xlib.X import MotionNotify

    display = Display()

    def move(dx, dy):
        display.xtest_fake_input(MotionNotify, detail=True, x=dx, y=dy)  # The detail makes it relative.
        display.sync()

    return move


if sys.platform == "darwin":
    sys.exit("--raw-mouse works on Windows and X11, and not on macOS.")
listen = on_windows if sys.platform == "win32" else on_x11
