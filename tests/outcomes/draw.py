"""The random choices of one seed.

Alone, a test can hold about 23.5 GiB. Whatever is meant to fit needs at most FITS, which leaves
room for a child's context, and whatever is not needs at least TOO_LARGE. So no outcome alone
depends on the last GiB.
"""

import random

LARGEST_CARD = 24
FITS = 21
TOO_LARGE = 25


class Draw:
    def __init__(self, seed):
        generator = random.Random(seed)
        self.between = generator.randint
        self.one_of = generator.choice
        self.shuffle = generator.shuffle
        # The sizes on which a suite's tests have to agree.
        self.session_fixture = self.between(3, 7)
        self.module_fixture = self.between(2, 6)
        self.saving_fixture = self.between(2, 4)
        self.teardown = self.between(5, 9)
        self.probe = self.one_of([10, 12, 13, 13, TOO_LARGE])

    def one_in(self, count):
        return self.between(1, count) == 1

    def seconds(self, shortest, longest):
        return self.between(round(shortest * 100), round(longest * 100)) / 100

    def hold(self):
        return self.seconds(0.05, 0.3)

    def large(self):
        """Fits alone, but neither twice nor on a 12 GiB card."""
        return self.between(13, FITS)

    def split(self, total):
        """Two steps. The first is small enough to let a neighbour in."""
        first = self.between(total // 4, total // 2)
        return [first, total - first]

    def steps(self, most=FITS):
        """Growth that ends near `most`. A small first step hides how large the test will be."""
        total = self.between(most * 2 // 3, most)
        return [1, *self.split(total - 1)] if self.one_in(3) else self.split(total)
