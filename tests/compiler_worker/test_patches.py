import random

import bsdiff4

from compiler_worker.patches import compress, make_patch


def test_a_patch_is_offered_only_when_it_beats_the_compressed_whole():
    generator = random.Random(4)
    base = generator.randbytes(20_000)
    edited = base[:9000] + b"one more field" + base[9000:]
    patch = make_patch(base, edited, len(compress(edited)))
    assert len(patch) < 400 and bsdiff4.patch(base, patch) == edited
    for unrelated in (generator.randbytes(20_000), bytes(20_000)):
        assert make_patch(base, unrelated, len(compress(unrelated))) is None
