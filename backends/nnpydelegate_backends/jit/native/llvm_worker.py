"""All that is asked of LLVM. Run as a script, this is a worker process, so it imports nothing of the project.

A worker's standard input is a socket. It says that it is ready, and then answers each request with an object file.
"""

import functools
import marshal
import os
import socket
import struct
import sys
from typing import Any

Request = tuple[str, str, str, str]  # a module's text, and the architecture, CPU and features to compile it for

_IDLE_SECONDS = 20
_SIZE = struct.Struct("<Q")


def compile_module(text: str, architecture: str, cpu: str, features: str) -> bytes:
    """The IR is already as it should be, so only LLVM's code generator runs."""
    machine = _machine(architecture, cpu, features)
    with _llvm().create_context() as context, _llvm().parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        object_code: bytes = machine.emit_object(module)
    return object_code


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


@functools.cache
def _machine(architecture: str, cpu: str, features: str) -> Any:
    target = _llvm().Target.from_triple(f"{architecture}-unknown-linux-gnu")
    return target.create_target_machine(cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small")


def send(connection: socket.socket, message: Any) -> None:
    data = marshal.dumps(message)
    connection.sendall(_SIZE.pack(len(data)) + data, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    """Raises `OSError` if the other side has gone."""
    (size,) = _SIZE.unpack(_read(connection, _SIZE.size))
    return marshal.loads(_read(connection, size))


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("the connection is closed")
        data += more
    return data


def _serve() -> None:
    if os.fork():  # the application is left with no child to wait for
        os._exit(0)
    os.closerange(3, 1 + max(map(int, os.listdir("/dev/fd"))))
    os.chdir("/")
    sys.path.append(sys.argv[1])
    connection = socket.socket(fileno=0)
    _llvm()
    send(connection, None)
    while True:  # until the application closes the connection or leaves it idle, either of which raises
        connection.settimeout(_IDLE_SECONDS)
        connection.recv(1, socket.MSG_PEEK)
        connection.settimeout(None)
        request = receive(connection)
        try:
            answer: bytes | str = compile_module(*request)
        except RuntimeError as error:
            answer = str(error)
        send(connection, answer)


if __name__ == "__main__":
    _serve()
