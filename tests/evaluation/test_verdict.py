"""The verdict on a policy that fails the hard starts."""

from types import SimpleNamespace

import pytest

from codegen.evaluation.margins import Margin
from codegen.evaluation.verdict import verdict


@pytest.mark.parametrize(
    ("calm", "flaw", "level"), [(1, "", "hovers"), (0.8, "", "unfit"), (1, "it learned nothing", "unfit")]
)
def test_it_says_whether_the_policy_still_holds_a_hover(calm, flaw, level):
    evaluation = SimpleNamespace(
        compiled=SimpleNamespace(summary=SimpleNamespace(success=0.34)),
        margins={"wind": Margin([0, 5], [calm, 0], [None, None])},
        comparison=SimpleNamespace(latency=0.01),
    )
    judged = verdict(evaluation, flaw, 0.01)
    assert judged.level == level and "34.0% of the hard starts" in judged.reasons[-2]
    assert f"10 ms of delay, {calm:.0%} of its flights" in judged.reasons[-1]
