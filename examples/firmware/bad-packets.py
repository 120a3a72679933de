"""Sends the board damaged HIP and ESP packets, and I1s from addresses that do not answer ARP.

Usage, in the namespace that `check` makes: bad-packets.py PEER_HIT BOARD_HIT
"""

import ipaddress
import random
import socket
import struct
import sys

BOARD = ("192.0.2.2", 10500)
MAX_PAYLOAD_LEN = 1472
hits = b"".join(ipaddress.IPv6Address(hit).packed for hit in sys.argv[1:3])
rng = random.Random(1)


def hip(kind, parameters):
    """A HIP packet in the peer's name (RFC 7401 §5.1), behind the four zeros that it has in UDP."""
    return struct.pack("!4xBBBB4x", 59, 4 + len(parameters) // 8, kind, 0x21) + hits + parameters


def send(source, payload):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        udp.bind((source, 0))
        udp.sendto(payload, BOARD)


def wait_for_board():
    """The board takes frames in order, so its refusal of this one shows that its FIFO has room again."""
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM) as tcp:
        tcp.settimeout(120)
        try:
            tcp.connect((BOARD[0], 80))
        except ConnectionRefusedError:
            return
    sys.exit("the board took TCP outside HIP")


i1 = hip(1, struct.pack("!HHB3x", 511, 1, 7))
for host in range(3, 255):
    source = f"192.0.2.{host}"
    damaged = bytearray(i1)
    damaged[rng.randrange(len(i1))] = rng.randrange(256)
    send(source, damaged)
    send(source, rng.randbytes(rng.choice([0, 1, 8, MAX_PAYLOAD_LEN, rng.randrange(MAX_PAYLOAD_LEN)])))
    send(source, hip(rng.choice([1, 2, 3, 4, 16, 17, 18, 19]), rng.randbytes(8 * rng.randrange(179))))
    send(source, i1)
    wait_for_board()
