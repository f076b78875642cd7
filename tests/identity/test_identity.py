"""Functions that could give different results never share a digest, and an unchanged one keeps its own."""

import copy
import functools
import importlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.identity import examples
from tests.identity.examples import HOLDERS, digest_of, echo, in_a_closure
from workflow_magics.identity import matched_settings

scalars = st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from([0.0, 1.0, "", "0", "a", b"a"])
data = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner, inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def digests():
    return examples.digests()


@pytest.mark.parametrize("kind", ["held", "arguments", "functions", "tools"])
def test_no_two_examples_share_a_digest(digests, kind):
    found = digests[kind]
    assert [(found.index(each), number) for number, each in enumerate(found) if found.index(each) != number] == []


def test_the_examples_keep_their_digests_when_they_are_made_again(digests):
    assert examples.digests() == digests


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_examples_keep_their_digests_in_another_process_and_file(digests, seed):
    Path("moved.py").write_text("# Two lines down\n\n" + Path(examples.__file__).read_text())
    printed = subprocess.check_output([sys.executable, "moved.py"], env=os.environ | {"PYTHONHASHSEED": seed})
    assert json.loads(printed) == digests


@given(st.lists(st.sampled_from(HOLDERS), min_size=1, max_size=3), st.lists(data, min_size=2, max_size=5))
def test_however_data_is_held_functions_share_a_digest_just_when_their_data_is_the_same(layers, values):
    def built(value):
        return digest_of("function", functools.reduce(lambda held, hold: hold(held), layers, value))

    pairs = {(repr(value), built(each)) for value in values for each in (value, copy.deepcopy(value))}
    assert len(pairs) == len(dict(pairs)) == len({digest for _, digest in pairs})


def test_the_order_of_keywords_counts_only_for_a_function_that_sees_it():
    def both_ways(function):
        return {digest_of("call", function, (), dict.fromkeys(names)) for names in ("ab", "ba")}

    assert [len(both_ways(each)) for each in (lambda a, b: a, lambda **named: list(named))] == [1, 2]


def test_clients_private_attributes_and_other_methods_are_left_out():
    def model(private, **members):
        owner = type("Model", (examples.Base,), members)()
        owner._session, owner.client = private, object()
        return digest_of("function", owner)

    def helper(self):
        return 1

    assert model(1) == model(2, helper=helper, size=property(helper))


def test_data_that_is_shared_deep_or_holds_itself_is_hashed_quickly():
    shared, deep, circular = [], [], []
    for _ in range(90):
        shared = [shared, shared]
    for _ in range(5000):
        deep = [deep]
    circular += [circular, in_a_closure(circular)]
    chain = functools.reduce(lambda inner, _: in_a_closure([inner]), range(2000), echo)
    assert len({digest_of("function", in_a_closure(each)) for each in (shared, deep, circular, chain)}) == 4


def test_a_file_edited_after_its_import_does_not_lend_its_new_text_to_the_old_code(monkeypatch, workspace):
    monkeypatch.syspath_prepend(workspace)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = workspace / "edited_models.py"
    file.write_text("def model(prompt):\n    return 'old'\n")
    module = importlib.import_module(file.stem)
    file.write_text("def model(prompt):\n    return 'newer'\n")
    stale, reloaded = digest_of("function", module.model), digest_of("function", importlib.reload(module).model)
    file.write_text("def model(prompt):\n    return 'the newest'\n")
    newest = digest_of("function", importlib.reload(module).model)
    del sys.modules[file.stem]
    Path("copy_of_it.py").write_text("def model(prompt):\n    return 'the newest'  # the same\n")
    assert (len({stale, reloaded, newest}), digest_of("function", runpy.run_path("copy_of_it.py")["model"])) == (
        3,
        newest,
    )


def test_a_librarys_decorator_is_matched_without_its_cache():
    cachetools = pytest.importorskip("cachetools")
    unused, used = (cachetools.cached({})(echo) for _ in range(2))
    used("a prompt")
    assert digest_of("function", unused) == digest_of("function", used) != digest_of("function", echo)


def test_only_settings_that_cannot_change_an_answer_are_left_out():
    unmatched = "cache anthropic_cache_instructions openai_prompt_cache_key service_tier groq_service_tier openai_store"
    unmatched = dict.fromkeys([*unmatched.split(), "extra_headers", "cache_prompt"], "on")
    matched = {"google_cached_content": "a", "vector_store": "b", "kv_cache": "q4", "top_p": 0.5, "stop": [1]}
    assert matched_settings(unmatched | {"extra_body": unmatched}) == {}
    given = matched | {"extra_body": matched | unmatched, "temperature": 0.0, "logit_bias": {"1": -100.0}}
    wanted = matched | {"extra_body": matched, "temperature": 0, "logit_bias": {"1": -100}}
    assert json.dumps(matched_settings(given)) == json.dumps(wanted)
