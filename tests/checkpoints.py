"""Writes and reads safetensors with NumPy alone, so that expected values are independent."""

import json
import struct

import numpy as np
from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures/formats"
DIALECTS = ROOT / "tests/fixtures/dialects"
STORED_AS = dict.fromkeys(("U8", "F4", "F8_E4M3", "F8_E5M2", "F8_E8M0"), "u1")
STORED_AS |= {"I8": "i1", "BF16": "u2", "F16": "f2", "F32": "f4", "I32": "i4", "I64": "i8"}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")
ONE = 0x38  # in E4M3


def write_header(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def write(path, tensors, metadata=None):
    """Each tensor is a type's name and an array. That of F4 holds pairs."""
    header, data = {"__metadata__": metadata or {"format": "pt"}}, b""
    for name, (dtype, values) in tensors.items():
        array = np.asarray(values, STORED_AS.get(dtype))
        offsets = [len(data), len(data) + array.nbytes]
        shape = (*array.shape[:-1], 2 * array.shape[-1]) if dtype == "F4" else array.shape
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += array.tobytes()
    return write_header(path, header, data)


def read(path):
    whole = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    header = json.loads(whole[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(
            whole[start:][slice(*entry["data_offsets"])], STORED_AS[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def widened(bf16):
    return (bf16.astype("u4") << 16).view("f4")


def e4m3(codes):
    exponent, mantissa = (codes >> 3 & 15).astype(int), codes & 7
    size = np.where(exponent > 0, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    return np.where(codes & 128, -size, size).astype("f4")


def unpacked(pairs):
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)


def nvfp4(name, pairs, global_scale=1.0):
    """As ModelOpt stores it, with scales of 1."""
    pairs = np.asarray(pairs)
    return {
        name: ("U8", pairs),
        f"{name}_scale": ("F8_E4M3", np.full((*pairs.shape[:-1], pairs.shape[-1] // 8), ONE)),
        f"{name}_scale_2": ("F32", global_scale),
    }
