"""AES-256 in counter mode on a GPU, in Triton. A word is four bytes of the cipher, with the first one lowest."""

import struct
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

_WORDS_PER_BLOCK = 4
_BLOCKS_PER_PROGRAM = 256


def key_streams(key: bytes, first_word: int, words: int, streams: int, device: torch.device) -> Tensor:
    """[streams, words] in int32. Stream `i` counts its blocks from `i * 2^64`."""
    first_block, skipped = divmod(first_word, _WORDS_PER_BLOCK)
    blocks = -(-(skipped + words) // _WORDS_PER_BLOCK)
    made = torch.empty(streams, blocks * _WORDS_PER_BLOCK, dtype=torch.int32, device=device)
    programs = -(-blocks // _BLOCKS_PER_PROGRAM), streams
    _encrypt[programs](made, _s_box(device), first_block, blocks, *struct.unpack("<8i", key), _BLOCKS_PER_PROGRAM)
    return made[:, skipped : skipped + words]


@cache
def _s_box(device: torch.device) -> Tensor:
    """Each byte's inverse in the cipher's field, through its affine map."""
    powers_of_three = [1]
    while len(powers_of_three) < 255:
        last = powers_of_three[-1]
        powers_of_three.append(last ^ last << 1 ^ (0x11B if last & 0x80 else 0))
    inverses = {0: 0} | {power: powers_of_three[-i] for i, power in enumerate(powers_of_three)}
    spread = (b ^ b << 1 ^ b << 2 ^ b << 3 ^ b << 4 for _, b in sorted(inverses.items()))
    return torch.tensor([each & 0xFF ^ each >> 8 ^ 0x63 for each in spread], dtype=torch.uint8, device=device)


# Triton would compile a kernel for each remainder of a number, and its cache on disk would show those of the key.
@triton.jit(do_not_specialize=["first_block", "blocks", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"])
def _encrypt(
    made: tl.tensor,
    s_box: tl.tensor,
    first_block: tl.int64,
    blocks: tl.int64,
    k0: tl.int32,
    k1: tl.int32,
    k2: tl.int32,
    k3: tl.int32,
    k4: tl.int32,
    k5: tl.int32,
    k6: tl.int32,
    k7: tl.int32,
    per_program: tl.constexpr,
) -> None:
    """The four columns of the state are `a` to `d`. The key's schedule moves on by four words in each round."""
    block, stream = tl.program_id(0).to(tl.int64) * per_program + tl.arange(0, per_program), tl.program_id(1)
    counter, zeros = first_block + block, tl.zeros([per_program], tl.int32)
    a, b = k0 ^ zeros, k1 ^ _reversed(stream + zeros)
    c, d = k2 ^ _reversed((counter >> 32).to(tl.int32)), k3 ^ _reversed(counter.to(tl.int32))
    for turn in range(13):
        a, b, c, d = (
            _mixed(_substituted(s_box, a, b, c, d)) ^ k4,
            _mixed(_substituted(s_box, b, c, d, a)) ^ k5,
            _mixed(_substituted(s_box, c, d, a, b)) ^ k6,
            _mixed(_substituted(s_box, d, a, b, c)) ^ k7,
        )
        last = _substituted(s_box, k7, k7, k7, k7)
        new = k0 ^ tl.where(turn % 2 == 0, _rotated(last, 8) ^ (1 << (turn // 2)), last)
        k0, k1, k2, k3, k4, k5, k6, k7 = k4, k5, k6, k7, new, new ^ k1, new ^ k1 ^ k2, new ^ k1 ^ k2 ^ k3
    place, is_wanted = made + 4 * (stream.to(tl.int64) * blocks + block), block < blocks
    tl.store(place, _substituted(s_box, a, b, c, d) ^ k4, is_wanted)
    tl.store(place + 1, _substituted(s_box, b, c, d, a) ^ k5, is_wanted)
    tl.store(place + 2, _substituted(s_box, c, d, a, b) ^ k6, is_wanted)
    tl.store(place + 3, _substituted(s_box, d, a, b, c) ^ k7, is_wanted)


@triton.jit
def _substituted(s_box: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """The first byte of `a`, the second of `b` and so on, which also shifts the rows."""
    return _byte(s_box, a, 0) | _byte(s_box, b, 8) | _byte(s_box, c, 16) | _byte(s_box, d, 24)


@triton.jit
def _byte(s_box: tl.tensor, word: tl.tensor, shift: tl.constexpr) -> tl.tensor:
    return tl.load(s_box + (word >> shift & 0xFF)).to(tl.int32) << shift


@triton.jit
def _mixed(column: tl.tensor) -> tl.tensor:
    following = _rotated(column, 8)
    sums = column ^ following
    doubled = (sums & 0x7F7F7F7F) << 1 ^ (sums >> 7 & 0x01010101) * 0x1B
    return doubled ^ following ^ _rotated(sums, 16)


@triton.jit
def _rotated(word: tl.tensor, bits: tl.constexpr) -> tl.tensor:
    """To the right."""
    return word >> bits & (1 << 32 - bits) - 1 | word << 32 - bits


@triton.jit
def _reversed(word: tl.tensor) -> tl.tensor:
    """The bytes, since a counter has its highest one first."""
    return _rotated(word & 0x00FF00FF, 8) | _rotated(word, 24) & 0x00FF00FF
