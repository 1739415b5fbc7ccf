"""How many persons and draws a fit spends on importance weighting.

It starts cheaply, measures its own error, and spends more only where the data call for it.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder

NOISE = 0.04  # the sampling error to aim for, in standard errors
FEWEST_PAIRS, MOST_PAIRS = 8, 128
NEGLIGIBLE_WORK = 1e6  # answers times pairs of draws: small data get more draws for free
# With guessing, a sample guides the steps. A smaller one misleads them, and a larger saves no time.
SMALLEST_GUIDE, LARGEST_GUIDE = 0.2, 0.4
LONG_TEST = 12  # answers a person on every skill. On fewer, any guide misleads


@dataclass(frozen=True)
class Effort:
    rate: float  # the fraction of persons that is weighted
    information_rate: float  # the fraction, among those, that makes the information matrix
    pairs: int  # of mirrored draws a person
    skewed: bool = False  # posteriors are far from Gaussian, so in the end everyone is weighted

    @property
    def tolerance(self) -> float:
        """The encoder's. Weighting corrects what it leaves undone, but hard data need it exact."""
        return 2 / (self.pairs / (1 + self.skewed) if self.rate == 1 else FEWEST_PAIRS)

    @property
    def is_easy(self) -> bool:
        """Whether a correction to the ELBO will hold over a short step."""
        return self.pairs <= 2 * FEWEST_PAIRS and not self.skewed

    @classmethod
    def first(cls, share: Share, parameters: int) -> "Effort":
        pairs = FEWEST_PAIRS
        while pairs < MOST_PAIRS and pairs * share.tally.counts.sum() < NEGLIGIBLE_WORK:
            pairs *= 2
        rate = _rounded(max(pilot_rate(share, parameters), 8 * parameters / share.persons, 0.05))
        return cls(rate, min(rate, _information_rate(share, parameters)), pairs)

    @classmethod
    def for_guessing(cls, share: Share, parameters: int, q: Tensor) -> "Effort":
        """The first, for the 3PL model. Its sample also gives the standard errors."""
        plain, information_rate = cls.first(share, parameters), _information_rate(share, parameters)
        rate = max(plain.rate, information_rate, SMALLEST_GUIDE)
        is_long = (share.tally.counts.sum(1) @ q.double()).min() >= LONG_TEST * share.persons
        rate = rate if is_long and rate <= LARGEST_GUIDE else 1
        return cls(rate, information_rate, max(plain.pairs, 2 * FEWEST_PAIRS), skewed=True)

    @classmethod
    def for_errors(cls, share: Share, parameters: int) -> "Effort":
        """Enough for standard errors alone."""
        rate = _information_rate(share, parameters)
        return cls(rate, rate, FEWEST_PAIRS)

    def for_slopes(self, decoder: Decoder) -> "Effort":
        """With guessing, too few draws push a steep slope up, and the steeper the more."""
        pairs = self.pairs
        while self.skewed and pairs < min(MOST_PAIRS, 2 * float(decoder.spread.max())):
            pairs *= 2
        return replace(self, pairs=pairs)

    def needed(self, share: Share, parameters: int, correction: float, noise: float) -> "Effort":
        """What suffices, given the sizes in standard errors that this effort measured."""
        rate, pairs = self.rate, self.pairs
        if noise > 1.5 * NOISE and not self.skewed:
            rate *= (noise / NOISE) ** 2
        # Self-normalised weights are biased by about the correction over the pairs. Once more are
        # needed, take a margin, so that the next measurement does not ask again.
        signal = max(correction**2 - noise**2, 0) ** 0.5
        fewest = 6 * signal if pairs < 4 * signal or rate > self.rate else 0
        while pairs < MOST_PAIRS and (pairs < fewest or rate > 1.5):
            # Short of everyone, part of the noise is in who is sampled, which draws do not lessen.
            rate, pairs = rate / (2 if rate > 1 else 1.5), pairs * 2
        information_rate = _information_rate(share, parameters)
        rate = 1 if self.skewed else _rounded(max(rate, self.rate, information_rate))
        return Effort(rate, information_rate, pairs, self.skewed)


def pilot_rate(share: Share, parameters: int) -> float:
    """The fraction of persons that gives the covariance stage enough for a typical item."""
    answered = share.tally.counts[share.tally.estimable].sum(1)
    by_persons = max(4000, 5 * parameters) / share.persons
    return _rounded(max(by_persons, 1000 / float(answered.median()), 0.02))


def _information_rate(share: Share, parameters: int) -> float:
    """Enough persons for standard errors within a few percent."""
    # On large data a better matrix also saves passes, which cost more than it does.
    persons = max(10_000, 16 * parameters, min(share.persons / 20, 100 * parameters))
    return _rounded(persons / share.persons)


def _rounded(rate: float) -> float:
    """A sample of most persons saves little: take them all."""
    return 1.0 if rate > 0.6 else rate
