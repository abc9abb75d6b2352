"""What a newcomer is likely to write either works or is refused by name."""

import pytest

from stepfleet import (
    Agent,
    LLMCall,
    RunFailedError,
    Sequence,
    calculator,
    mock,
    reflection,
    self_consistency,
    tool_call,
    with_options,
)


def test_a_script_takes_a_conversation_as_the_fleet_does():
    model = mock()
    said = [("user", "Hi"), ("assistant", "Hello"), ("user", "Bye")]
    messages = [{"role": role, "content": content} for role, content in said]
    LLMCall(model=model).run_sync(messages)
    assert [(m.role, m.content) for m in model.requests[0].messages] == said
    staff = [{"role": "engineer", "content": "yes"}]
    assert Sequence({"same": list}).run_sync(staff).output == staff


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Agent(model=mock(), tools=calculator), "tools must be a list"),
        (lambda: Agent(model=mock(), tools="calculator"), "tools must be a list"),
        (lambda: Agent(model=mock(), hooks=[len]), "hooks must"),
        (lambda: Agent(model=mock(), parallel_tools="no"), "parallel_tools must"),
        (lambda: mock(replies="hello"), "replies must be a list"),
        (lambda: with_options(mock(), max_tokens=0), "max_tokens must"),
        (lambda: with_options(mock(), temperature=-1), "temperature must"),
    ],
)
def test_a_wrong_option_is_refused_at_construction(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_options_on_a_model_leave_the_others_as_they_were():
    model = mock()
    tuned = with_options(with_options(model, thinking_budget=2000, temperature=0), cache=True)
    LLMCall(model=tuned, temperature=1, max_tokens=3000).run_sync("Hi")
    [sent] = model.requests
    assert (sent.cache, sent.thinking_budget) == (True, 2000)
    assert (sent.temperature, sent.max_tokens) == (0, 3000)


def test_blank_samples_do_not_outvote_an_answer():
    voter = self_consistency(model=mock(replies=["", " ", "4"]), system_prompt="s", samples=3)
    assert voter.run_sync("2 + 2?").output == "4"


@pytest.mark.parametrize("critique", ["If you fix it it is DONE", "Wrong unless DONE means this"])
def test_a_conditional_approval_does_not_stop_a_reflection(critique):
    model = mock(replies=["first", critique, "second", "DONE"])
    writer = reflection(model=model, proposer_prompt="p", critic_prompt="c")
    assert writer.run_sync("Write.").output == "second"


def test_a_tool_call_is_no_answer_where_no_tool_is_offered():
    with pytest.raises(RunFailedError, match="offers no tools"):
        LLMCall(model=mock(reply=tool_call("calculator", expression="1"))).run_sync("Sum?")


def test_a_misspelt_event_type_is_pointed_out():
    with pytest.warns(UserWarning, match=r"Did you mean 'composition\.\*'"):
        Agent(model="mock").on("compositon.*", print)


def test_an_unknown_model_is_raised_and_not_logged_too(caplog):
    with pytest.raises(RunFailedError, match="no-such-model"):
        Agent(model="no-such-model").run_sync("hi")
    assert not caplog.records
