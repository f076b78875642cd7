"""`wf.classify`: a map that asks the model about as few rows as it can, and infers the rest under a guarantee."""

import asyncio
import importlib
import importlib.util
import numbers
import reprlib
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from workflow_magics.answers.choices import offered, spelling
from workflow_magics.budget.usage import Usage
from workflow_magics.errors import Refused
from workflow_magics.failures import CannotStart
from workflow_magics.identity import digest
from workflow_magics.patterns.cascade import texts
from workflow_magics.patterns.tables.answers import Ending
from workflow_magics.patterns.tables.calls import RowCalls
from workflow_magics.patterns.tables.questions import Question
from workflow_magics.records.call import Call
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches.branch import Branch, current_branch, enter
from workflow_magics.runtime.branches.context import observed
from workflow_magics.runtime.children.child import cannot_start
from workflow_magics.runtime.primitives import embeddings
from workflow_magics.runtime.primitives.calls import ask
from workflow_magics.runtime.primitives.group import WINDOW, ArgumentCheck, Group
from workflow_magics.runtime.replay import recall
from workflow_magics.runtime.specs.spec import CallSpec, resolve, specify

if TYPE_CHECKING:
    from workflow_magics.patterns.cascade.certificate import Certificate
    from workflow_magics.patterns.cascade.rounds import Rounds

_INFERRED = Ending("inferred")


async def classify(
    rows: Any = None,
    template: Any = None,
    *,
    agree: float = 0.95,
    confidence: float = 0.9,
    embed: Any = None,
    **options: Any,
) -> Any:
    """Give each row one of `choice`, as `wf.map` would, but ask the model about as few rows as possible.

    With probability `confidence`, at least `agree` of the rows have the answer that the model would give. A row that
    was not asked has the `call_status` "inferred". If a cap stops it first, those rows are left empty.

    `embed` is a model for `wf.embed`. With one, fewer rows are asked. The other `options` are those of `wf.map`.
    """
    async with ArgumentCheck("wf.classify()") as parent:
        calls = RowCalls(parent, "wf.classify()", rows, template, **options)
        table = _Table(parent, calls, _share("agree", agree, may_be_all=True), _share("confidence", confidence), embed)
        await calls.questions.read_all()
        await calls.prepare()
    return await calls.table_after(Group(parent, "classify", 1, lambda _: table.fill()), table.progress)


class _Row(NamedTuple):
    """A row's place in the table, and its question. Under `distinct` that may be an earlier row's."""

    place: int
    question: Question


class _Table:
    """One table on its way. Its rows are numbered by what they ask, so that their order changes nothing."""

    def __init__(self, parent: Branch, calls: RowCalls, agree: float, confidence: float, embed: Any) -> None:
        if not calls.options.choice:
            raise Refused('needs the answers to choose from, as in choice=["billing", "bug", "other"].')
        if not importlib.util.find_spec("sklearn"):
            raise Refused("needs scikit-learn: pip install scikit-learn")
        self._calls, self._run, self._choices = calls, parent.run, calls.options.choice
        self._numbers = {spelling(offered(each)): number for number, each in enumerate(self._choices)}
        self._embedding = None if embed is None else embeddings.Job(parent, embed, fresh=calls.options.fresh)
        try:
            self._setup = specify(parent, "Classify", replace(calls.options, files=None)).setup
        except CannotStart as error:
            raise Refused(f"could not start: {error.sentence}") from None
        self._rows: list[_Row] = []
        self._usd_a_question: Decimal | None = None  # in the latest sample
        self._is_estimated = False  # whether a dry run has made up an answer
        self._event = events.Classification(agree=agree, confidence=confidence)

    def progress(self) -> dict[str, int]:
        return {"done": len(self._ended("completed", "inferred")), "size": len(self._rows)}

    async def fill(self) -> None:
        branch = current_branch("wf.classify()")
        if not (rounds := await self._begin(branch)):
            return
        while rounds.unasked:
            if self._is_estimated:  # placeholders cannot tell how few rows would do
                chosen = rounds.unasked
            elif certificate := await rounds.certified():
                await self._infer(branch, rounds, certificate)
                return
            else:
                chosen = await rounds.next(branch)
            if not await self._ask(branch, rounds, chosen):
                return
        self._report(outcome="estimated" if self._is_estimated else "all-asked")

    async def _begin(self, branch: Branch) -> "Rounds | None":
        """Numbers the rows, and gets their texts or vectors. Gives `None` if the budget stops that."""
        job, own = await asyncio.to_thread(self._number_rows)
        self._report(group=branch.place[-2], rows=len(self._rows))
        await asyncio.to_thread(importlib.import_module, "workflow_magics.patterns.cascade.rounds")
        from workflow_magics.patterns.cascade.planner import Planner
        from workflow_magics.patterns.cascade.rounds import Rounds

        event, vectors = self._event, None
        planner = Planner(event.rows, len(self._choices), event.agree, event.confidence, self._run.state.start.batch)
        if self._embedding and planner.can_save:
            with observed() as made:
                vectors = await self._embedding.run(branch, own)
            if vectors is None:
                return None
            self._report(embedding_usd=_cost(made))
        return await asyncio.to_thread(Rounds, planner, job, own, vectors)

    def _number_rows(self) -> tuple[str, list[str]]:
        """Gives a digest of all that is asked, and the text that stands for each row."""
        questions, prompt = self._calls.questions, self._calls.template.prompt
        named = sorted(((each.name, each.key.recorded, each.row), each) for each in questions.hand_over())
        rows = [_Row(place, each) for _, each in named for place in (each.row, *questions.followers.get(each.row, ()))]
        self._rows, fields = rows, [row.question.fields or () for row in rows]
        job = digest(self._setup, [name for (name, _, _), _ in named], len(rows), list(map(prompt, fields[:1])))
        return job, texts.own_parts(list(map("\n".join, fields)), texts.EMBEDDED if self._embedding else texts.COUNTED)

    async def _ask(self, branch: Branch, rounds: "Rounds", chosen: list[int]) -> bool:
        """Asks these rows, and says whether the budget let them all be asked."""
        self._calls.questions.line_up(questions := self._waiting(chosen))
        with observed() as made:
            await self._calls.group(branch).run()
        if rounds.is_sampling:
            self._usd_a_question = (usd := _cost(made)) and usd / len(questions)
        if (state := self._run.state).start.dry_run:
            self._is_estimated |= not all(call.replayed or state.models[call.model].simulated for call in made)
        asked = self._ended("completed", "failed")
        self._report(asked=len(asked), shared=sum(row.place != row.question.row for row in asked))
        for number in chosen:
            status, answer = self._calls.answers.of(self._rows[number].place)
            if status not in ("completed", "failed"):
                return False
            rounds.learn(number, None if answer is None else self._numbers[spelling(offered(answer))])
        return True

    async def _infer(self, branch: Branch, rounds: "Rounds", certificate: "Certificate") -> None:
        answers, guesses, inferred = self._calls.answers, certificate.guesses.tolist(), Counter[int]()
        await self._replay_stored(branch, self._waiting(rounds.unasked))
        spared = len(self._waiting(rounds.unasked))  # under `distinct`, a map would ask fewer than the inferred rows
        for number, row in enumerate(self._rows):
            if answers.of(row.place)[0] is None:
                answers.add(row.place, _INFERRED, self._choices[guesses[number]])
                inferred[guesses[number]] += 1
        sampled = Counter(map(rounds.answer, certificate.sample))
        agreed = Counter(guesses[number] for number in certificate.sample if guesses[number] == rounds.answer(number))
        self._report(
            outcome="certified",
            stored=len(self._rows) - self._event.asked - inferred.total(),
            inferred=inferred.total(),
            differing=min(certificate.wrong, inferred.total()) + len(self._ended("failed")),
            sample=len(certificate.sample),
            choices=[[name, inferred[n], sampled[n], agreed[n]] for name, n in self._numbers.items()],
            saved_usd=self._usd_a_question and self._usd_a_question * spared,  # as the sample is uniform
        )

    async def _replay_stored(self, parent: Branch, questions: list[Question]) -> None:
        """Gives these rows the answers that the store has for them, and buys none."""
        samples, given = parent.shared.samples, set[tuple[str, int]]()
        stored: list[tuple[Question, CallSpec, recall.Recalled]] = []
        with parent.sweeping():
            for question in questions:
                await enter("wf.classify()")
                spec = resolve(parent, *self._calls.call_for(question))
                request = spec.request
                spare = (each for each in samples.untaken(request, question.key) if (request, each[0]) not in given)
                try:
                    recalled = await recall.answer(parent, spec, spare)
                except CannotStart as error:
                    await parent.fault(cannot_start(error))
                if recalled:
                    given.add((request, recalled.sample))
                    stored.append((question, spec, recalled))

        async def replay(number: int) -> None:
            branch, (question, spec, recalled) = current_branch("wf.classify()"), stored[number]
            with branch.windows:
                call, _ = await ask(branch, recalled.found(branch, spec), None)
            self._calls.add(question, call, recalled.answer.deliver())

        await Group(parent, "map", len(stored), replay, window_above=WINDOW, site=self._calls.template.site).run()

    def _waiting(self, chosen: list[int]) -> list[Question]:
        """Gives the questions of those of these rows that have not been asked, in the table's order."""
        questions = {question.row: question for _, question in map(self._rows.__getitem__, chosen)}
        return [questions[row] for row in sorted(questions) if self._calls.answers.of(row)[0] is None]

    def _ended(self, *statuses: str) -> list[_Row]:
        return [row for row in self._rows if self._calls.answers.of(row.place)[0] in statuses]

    def _report(self, **news: Any) -> None:
        self._event = replace(self._event, **news)
        self._run.record(replace(self._event))


def _cost(calls: list[Call]) -> Decimal | None:
    return Usage.total([call.usage_with_sub_agents for call in calls]).cost


def _share(name: str, given: Any, *, may_be_all: bool = False) -> float:
    if isinstance(given, numbers.Real | Decimal) and not isinstance(given, bool):
        share = float(str(given)) if not isinstance(given, numbers.Rational) else float(given)
        if 0 < share < 1 or (may_be_all and share == 1):
            return share
    most = "at most 1" if may_be_all else "below 1"
    raise Refused(f"option {name} must be a share above 0 and {most}, such as 0.95 (got {reprlib.repr(given)}).")
