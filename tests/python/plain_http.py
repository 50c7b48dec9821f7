"""Speaks to the control interface without tau0's own clients."""

import http.client
import io
import socket
import struct

import numpy as np
from harness import HANG_LIMIT_S

TOKEN = "a-token-of-enough-length"
FORM = {"Content-Type": "multipart/form-data; boundary=edge-of-part"}


def request(bench, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(bench.address, timeout=HANG_LIMIT_S)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def raw_socket(bench):
    host, port = bench.address.split(":")
    return socket.create_connection((host, int(port)), HANG_LIMIT_S)


def form(**parts):
    body = b""
    for key, value in parts.items():
        name = ""
        if isinstance(value, np.ndarray):
            file = io.BytesIO()
            np.save(file, value)
            name, value = '; filename="array.npy"', file.getvalue()
        body += f'--edge-of-part\r\nContent-Disposition: form-data; name="{key}"{name}\r\n\r\n'.encode()
        body += value + b"\r\n"
    return body + b"--edge-of-part--\r\n"


def array_in_force(bench, key):
    return np.load(io.BytesIO(request(bench, "GET", "/v1/arrays/" + key)[1]))


def batch(bench, query):
    status, body = request(bench, "GET", "/v1/telemetry?" + query)
    assert status == 200, body
    names = ["magic", "format", "run", "next", "missed", "entries", "entry_bytes", "pictures", "ended"]
    head = dict(zip(names, struct.unpack_from("<4sIQQQIIII", body), strict=True))
    head["serials"] = [struct.unpack_from("<Q", body, 56 + i * head["entry_bytes"])[0] for i in range(head["entries"])]
    return head
