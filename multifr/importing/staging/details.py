"""`event_detail` for millions of events, where `hashlib`, called for each, would take longer than storing them."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.kernels import kernel

_Bytes = npt.NDArray[np.uint8]
_Words = npt.NDArray[np.uint64]

# Below this, no two microseconds share a float, so a time's digits are its shortest spelling.
_LATEST = 2**33
_BLOCK_BYTES = 128
# Messages that are hashed side by side, in the processor's vectors and its first cache.
_LANES = 64

# BLAKE2b's constants (RFC 7693): the initial state, the order of the words in each round, and the rows that are mixed.
_IV = np.array(
    [
        *(0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1),
        *(0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179),
    ],
    np.uint64,
)
_ORDERS = """
    0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d
    2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"""
_SIGMA = np.array([[int(digit, 16) for digit in order] for order in _ORDERS.split()])
_MIXED = np.array(
    [[int(digit, 16) for digit in rows] for rows in ("048c", "159d", "26ae", "37bf", "05af", "16bc", "278d", "349e")]
)
# A digest of 8 bytes, without a key.
_START = _IV ^ np.array([0x01010008, 0, 0, 0, 0, 0, 0, 0], np.uint64)


def have_plain_times(times: Floats) -> Mask:
    """Whole microseconds since 1970, or none."""
    moments = np.nan_to_num(times, nan=1).clip(0, _LATEST)
    return (moments >= 1) & (moments < _LATEST) & (np.rint(moments * 10**6) / 10**6 == moments)


def unnamed_details(times: Floats, values: Floats, positive: Mask, returned: Mask) -> Ints:
    """Of events that `have_plain_times`, and neither an event id nor a request id."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    codes, kinds = pd.factorize(4 * codes + 2 * positive + returned)
    spelt = ascii(distinct.tolist())[1:-1].replace("nan", "None").split(", ")
    endings = np.array(
        [f", {spelt[kind // 4]}, {kind % 4 > 1}, {kind % 2 > 0}, None)" for kind in kinds.tolist()], "S64"
    )
    microseconds = np.rint(np.nan_to_num(times) * 10**6).astype(np.int64)
    blocks, lengths = np.zeros((len(times), _BLOCK_BYTES), np.uint8), np.empty(len(times), np.uint64)
    _spell(microseconds, codes, endings.view(np.uint8).reshape(-1, 64), blocks, lengths)
    return _blake2b(blocks.view("<u8"), lengths).byteswap().view(np.int64)


@kernel("blocks", "lengths")
def _spell(microseconds: Ints, codes: Ints, endings: _Bytes, blocks: _Bytes, lengths: _Words) -> None:
    """The tuples as `ascii` writes them. 0 stands for no time."""
    for row in range(len(blocks)):
        text, number, decimals = blocks[row], microseconds[row], 6
        text[0], end = ord("("), 5
        if number == 0:
            text[1], text[2], text[3], text[4] = ord("N"), ord("o"), ord("n"), ord("e")
        else:
            while decimals > 1 and number % 10 == 0:
                number, decimals = number // 10, decimals - 1
            end, limit = 3, 10
            while number >= limit:
                end, limit = end + 1, limit * 10
            for place in range(end - 1, 0, -1):
                if place == end - 1 - decimals:
                    text[place] = ord(".")
                else:
                    text[place], number = ord("0") + number % 10, number // 10
        for byte in endings[codes[row]]:
            if byte == 0:
                break
            text[end], end = byte, end + 1
        lengths[row] = end


@kernel()
def _blake2b(blocks: _Words, lengths: _Words) -> _Words:
    """The 8-byte digests of messages that fit in one block each."""

    def turned(word: np.uint64, bits: int) -> np.uint64:
        return word >> np.uint64(bits) | word << np.uint64(64 - bits)

    digests = np.empty(len(blocks), np.uint64)
    state, words = np.empty((16, _LANES), np.uint64), np.empty((16, _LANES), np.uint64)
    for first in range(0, len(blocks), _LANES):
        lanes = min(_LANES, len(blocks) - first)
        for lane in range(lanes):
            for row in range(8):
                state[row, lane], state[8 + row, lane] = _START[row], _IV[row]
            for row in range(16):
                words[row, lane] = blocks[first + lane, row]
            state[12, lane] ^= lengths[first + lane]
            state[14, lane] = ~state[14, lane]
        for step in range(12 * 8):
            order, mix = _SIGMA[step // 8 % 10], step % 8
            rows, xs, ys = _MIXED[mix], words[order[2 * mix]], words[order[2 * mix + 1]]
            first_row, second_row, third_row, fourth_row = (
                state[rows[0]],
                state[rows[1]],
                state[rows[2]],
                state[rows[3]],
            )
            for lane in range(lanes):
                a, b, c, d = first_row[lane], second_row[lane], third_row[lane], fourth_row[lane]
                a += b + xs[lane]
                d = turned(d ^ a, 32)
                c += d
                b = turned(b ^ c, 24)
                a += b + ys[lane]
                d = turned(d ^ a, 16)
                c += d
                first_row[lane], second_row[lane], third_row[lane], fourth_row[lane] = a, turned(b ^ c, 63), c, d
        for lane in range(lanes):
            digests[first + lane] = _START[0] ^ state[0, lane] ^ state[8, lane]
    return digests
