"""Reads a policy, and lets recorded actions answer whatever its file leaves open."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from codegen.errors import CodegenError
from codegen.formats.processing import Processing
from codegen.formats.recording import Recording, observation_size, read_recording
from codegen.formats.source import Answer, Choices, Reader, Undecided
from codegen.model import Policy


class Settler:
    def __init__(self, read: Reader, choices: Choices, processing: Processing) -> None:
        self._read, self._choices, self._processing = read, choices, processing
        self._recordings: dict[tuple[int, int], Recording] = {}
        self._failures: list[CodegenError] = []

    def settled(self, example: str | PathLike[str]) -> Policy:
        """The one reading that gives the example's actions."""
        self._choices = replace(self._choices, inputs=observation_size(Path(example)))
        try:
            return self._checked({}, example)
        except Undecided as question:
            fitting = self._fitting(question, {}, example)
            if self._lacks_actions:
                raise
            if not fitting:
                detail = f" ({self._failures[0]})" if self._failures else ""
                raise CodegenError(f"{question}. No answer gives the example's actions{detail}") from None
            if len({policy.sha256 for _, policy in fitting}) > 1:
                answers = " as well as ".join(_worded(answer) for answer, _ in fitting[:2])
                raise CodegenError(
                    f"the example fits {answers}; give the right one, or an example of more varied steps"
                ) from None
            return fitting[0][1]

    @property
    def _lacks_actions(self) -> bool:
        return any(not recording.actions for recording in self._recordings.values())

    def _fitting(
        self, question: Undecided, given: Answer, example: str | PathLike[str]
    ) -> list[tuple[Answer, Policy]]:
        fitting: list[tuple[Answer, Policy]] = []
        for answers in (question.answers, question.rarer):
            for answer in answers:
                try:
                    fitting.append((given | answer, self._checked(given | answer, example)))
                except Undecided as further:
                    fitting += self._fitting(further, given | answer, example)
                except CodegenError as failure:
                    self._failures.append(failure)
                if self._lacks_actions:
                    return []
            if fitting:
                break
        return fitting

    def _checked(self, answer: Answer, example: str | PathLike[str]) -> Policy:
        chosen = {name: value for name, value in answer.items() if hasattr(self._choices, name)}
        processing = replace(self._processing, **{name: answer[name] for name in answer.keys() - chosen})
        policy = processing.complete(self._read(replace(self._choices, **chosen)))
        sizes = policy.input_size, policy.output_size
        if sizes not in self._recordings:
            self._recordings[sizes] = read_recording(Path(example), *sizes)
        if mismatch := self._recordings[sizes].mismatch(policy):
            raise CodegenError(
                f"it does not give the actions in {example}: {mismatch}. They must be its deterministic"
                " answers from reset; add any `normalizer`, `action_clip` or `action_scale` that it lacks"
            )
        return self._recordings[sizes].attached(policy)


def _worded(answer: Answer) -> str:
    return " with ".join(f"`{name}={value!r}`" for name, value in answer.items())
