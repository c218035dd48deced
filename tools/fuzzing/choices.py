"""The bridge from a fuzzer's bytes to targets that are written with `random`."""

from random import Random
from zlib import crc32


class Choices(Random):
    """Each choice is read from `data`, so a small edit of the bytes is a small edit of the input.

    Once they run out, the choices are pseudo-random, and still depend on `data` alone.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(0)
        self.data, self.position, self.spare = data, 0, Random(crc32(data[:4]))

    def take(self, count: int) -> bytes:
        taken = self.data[self.position : self.position + count]
        self.position += count
        return taken + self.spare.randbytes(count - len(taken))

    def getrandbits(self, bits: int) -> int:
        return int.from_bytes(self.take(-(-bits // 8)), "little") & (1 << bits) - 1

    def random(self) -> float:
        return self.getrandbits(8) / 256

    def randbytes(self, count: int) -> bytes:
        """Contents of any length take five bytes. A repeated word reaches extreme values."""
        repeats, word = self.random() < 0.25, self.take(4)
        return (word * (count // 4 + 1))[:count] if repeats else Random(word).randbytes(count)
