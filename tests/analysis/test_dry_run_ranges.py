"""Over many seeded jobs, a dry run's range mostly holds the real cost, and is still narrow enough to be of use."""

import itertools
import random
import statistics

import pytest

import workflow_magics as wf

JOBS, ROWS = 60, 30
VOCABULARY = ["".join(random.Random(n).choices("abcdefghij", k=5)) for n in range(2000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def prose(luck, words=60):
    return " ".join(luck.choices(VOCABULARY, cum_weights=ZIPF, k=words))


def uneven(luck, times=1):
    return prose(luck, 1 + round(times * luck.lognormvariate(4, 0.8)))


# Each shape gives a row's text and its reply's tokens. `later` is None in the pilot, and else a number for the job.
def even_replies(luck, later):
    return uneven(luck), 200 * luck.lognormvariate(0, 0.4)


def a_heavy_tail(luck, later):
    return prose(luck), 200 * luck.lognormvariate(0, 1.1)


def replies_that_grow_with_the_prompt(luck, later):
    text = uneven(luck)
    return text, len(text) * luck.uniform(0.1, 0.4)


def prompts_ten_times_the_pilots(luck, later):
    return uneven(luck, 1 if later is None else 10), 30 * luck.lognormvariate(0, 0.4)


def two_lengths_by_chance(luck, later):
    return prose(luck), luck.choice([30, 30, 30, 1000]) * luck.lognormvariate(0, 0.3)


def two_tasks_in_another_mix(luck, later):
    role, usual = ("writer", 3000) if luck.random() < (0.4 if later is None else later) else ("clerk", 30)
    return f"As a {role}, deal with this. {prose(luck)}", usual * luck.lognormvariate(0, 0.3)


def two_tasks_whose_lengths_nearly_meet(luck, later):
    is_essay = luck.random() < (0.5 if later is None else 0.9)
    task, usual = ("Write an essay on", 500) if is_essay else ("Give one label to", 50)
    return f"{task} this. {prose(luck)}", usual * luck.lognormvariate(0, 0.6)


async def estimated_and_real(shape, seed):
    """Gives a dry run's range after a pilot of 5, 10 or 20 rows, and what the rest would really cost."""
    luck = random.Random(seed)
    characters_a_token, later, usage = luck.uniform(3, 4.8), luck.random(), {}

    def row(later):
        text, output = shape(luck, later)
        prompt = f"Letter {len(usage)}: {text}"
        usage[prompt] = 8 + round(len(prompt) / characters_a_token), 1 + round(output)
        return prompt

    async def model(prompt):
        return wf.Reply("Done", *usage[prompt])

    def job(prompts, **options):
        def script():
            return wf.parallel(wf.agent(prompt) for prompt in prompts)

        return wf.run(script, model=model, price="1/5", store=f"store-{seed}", **options)

    pilot, rest = [row(None) for _ in range(luck.choice([5, 10, 20]))], [row(later) for _ in range(ROWS)]
    await job(pilot)
    low, high = (await job(rest, dry_run=True)).cost_range
    return float(low), float(high), sum(usage[each][0] + 5 * usage[each][1] for each in rest) / 10**6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "least_share", "widest"),
    [
        (even_replies, 0.9, 2),
        (a_heavy_tail, 0.7, 4),  # a small pilot often has none of the long replies
        (replies_that_grow_with_the_prompt, 0.8, 2),
        (prompts_ten_times_the_pilots, 0.9, 1.5),
        (two_lengths_by_chance, 0.7, 6),
        (two_tasks_in_another_mix, 0.9, 3),
        (two_tasks_whose_lengths_nearly_meet, 0.9, 4),
    ],
)
async def test_the_range_holds_the_real_cost_and_stays_narrow(shape, least_share, widest):
    jobs = [await estimated_and_real(shape, seed) for seed in range(JOBS)]
    held = statistics.fmean(low <= real <= high for low, high, real in jobs)
    width = statistics.median(high / low for low, high, _ in jobs)
    print(f"{shape.__name__}: held {held:.0%}, top {width:.1f} times bottom")
    assert held >= least_share
    assert width <= widest
