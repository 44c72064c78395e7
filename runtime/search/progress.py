"""Decides when a deme of `survival = distinct` has stagnated."""

import math

from attrs import frozen

# An improvement defers stagnation by this many generations, or by this multiple of the generations for which
# the deme has been progressing, whichever is more. The first pair is for the main deme, until it stagnates.
INITIAL_ALLOWANCE, LATER_ALLOWANCE = (30, 1.5), (10, 0.5)
# A continuous loss falls a little whenever a program grows. So an improvement must exceed the first fraction
# of the deme's total gain, or the second of the loss's magnitude.
MIN_TOTAL_FRACTION, MIN_LOSS_FRACTION = 0.01, 0.5


@frozen
class Progress:
    """The improvements of a deme's lowest loss. Ages count its generations."""

    initial_loss: float = math.inf  # the first that was finite
    loss: float = math.inf  # at the last improvement
    start_age: int = 0  # of the improvement that ended the last stagnation
    stagnation_age: int = 0  # from which the deme is stagnant, unless it improves

    def record_loss(self, loss: float, age: int, is_restart: bool) -> Progress:
        """Return the progress after a generation at `age`, whose lowest loss is `loss`."""
        initial_loss = self.initial_loss if self.initial_loss < math.inf else loss
        min_gain = min(MIN_TOTAL_FRACTION * (initial_loss - loss), MIN_LOSS_FRACTION * abs(self.loss))
        if age and not self.loss - loss > min_gain:
            return self
        start_age = age if age >= self.stagnation_age else self.start_age
        min_generations, factor = LATER_ALLOWANCE if is_restart or start_age else INITIAL_ALLOWANCE
        allowance = max(min_generations, int(factor * (age - start_age)))
        return Progress(initial_loss, loss, start_age, age + allowance)
