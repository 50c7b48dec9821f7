"""A form means the same wherever the network cuts it."""

import http.client
import json
import socket
import time

from plain_http import FORM, form, raw_socket


def test_a_cut_near_a_boundary_loses_no_part(bench):
    bench.run()
    body = form(**{"controller.gain": b"0.1", "controller.leak": b"0.5"})
    head = f"POST /v1/parameters HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    head += f"Content-Type: {FORM['Content-Type']}\r\n\r\n"
    ends = (body.index(b"\r\n--"), body.rindex(b"\r\n--"), len(body) - 6)
    for cut in (end + offset for end in ends for offset in range(6)):
        with raw_socket(bench) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(head.encode() + body[:cut])
            time.sleep(0.02)  # If the pieces still arrive together, this cut only tests less.
            client.sendall(body[cut:])
            answer = http.client.HTTPResponse(client)
            answer.begin()
            assert answer.status == 200, (cut, json.load(answer))
    parameters = bench.ctl("status")["parameters"]
    assert (parameters["controller.gain"], parameters["controller.leak"]) == (0.1, 0.5)
