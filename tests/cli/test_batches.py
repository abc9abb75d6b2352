import csv
import io
import json
import shlex
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet import ConfigError
from stepfleet_cli.batch_file import read_rows
from stepfleet_cli.batch_results import as_cell
from tests.support.docs import blocks
from tests.support.fleet import COMMAND
from tests.support.model_server import call, script, turn
from tests.support.waiting import until

CLEAN = 'id,input\n1,café\n2,"a, b; c"\n3,"two\nlines"\n'


def as_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(folder, content, name="rows.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(folder / name)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        'sep=;\nID; Input ;\n1;café;\n;;\n\n2;"a, b; c";\n3;"two\nlines";\n',
        'Questions\t\n\ninput\tid\ncafé\t1\na, b; c\ninput\tid\n"two\nlines"\t3\n',
        'INPUT\ncafé\na, b; c\n"two\nlines"\n',
        '\ufeff{"Input": "café"}\r\n\r\n"a, b; c"\r\n{"input": "two\\nlines"}',
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, content):
    rows = [(row.request, row.fault) for row in read(tmp_path, content)]
    assert rows == [({"input": text}, None) for text in ("café", "a, b; c", "two\nlines")]


@given(
    st.lists(st.text('ab ,;\t|"\né\u2028').map(str.strip).filter(bool), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(enumerate(["input", *texts]))
    rows = read(tmp_path_factory.getbasetemp(), file.getvalue())
    assert [row.request["input"] for row in rows] == texts


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("id,question\n1,hi\n", "a column named `input`"),
        ("input\n\n", "has no rows"),
        ('{\n  "input": "hi"\n}\n', "one whole object a line"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, content, told):
    with pytest.raises(ConfigError, match=told):
        read(tmp_path, content)


def test_bad_rows_are_named_by_their_lines(tmp_path):
    rows = read(tmp_path, 'id,input\n1,"a\nb"\n2,\n3,x,y\n4,"a" b\n5,fine\n6,"open\n7,lost\n')
    faults = {row.line: row.fault for row in rows}
    assert [line for line, fault in faults.items() if not fault] == [2, 7]
    told = {4: "no input", 5: "more cells", 6: "quote", 8: "Lines 8 to 9 are left out"}
    assert all(words in faults[line] for line, words in told.items())


def test_a_number_that_json_lacks_is_its_rows_fault(tmp_path):
    rows = read(tmp_path, '{"input": "a", "context": {"n": [NaN]}}\n{"input": "b", "note": NaN}')
    assert [row.fault for row in rows] == ["context.n[0]: must be a finite number.", None]


def test_a_cell_is_never_a_formula():
    for text in ("=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1"):
        assert as_cell(text) == f"'{text}"
    assert [as_cell(value) for value in (-1.5, None, {"a": 1})] == ["-1.5", "", '{"a":1}']


def test_results_keep_their_order_around_a_bad_row(typed, tmp_path):
    slow, formula = script(turn("first", delay=0.3)), script("=1+1")
    rows = as_lines({"input": slow, "status": "new"}, 7, {"input": formula, "context": {"t": "pw"}})
    Path("rows.jsonl").write_text(rows)
    code, out, err = typed("run", "helper", "--inputs", "rows.jsonl", "--output", "out.csv")
    assert (code, out) == (1, "")
    assert "rows.jsonl, line 2: this should be an object" in err
    written = Path("out.csv").read_text()
    assert written.startswith("\ufeff")
    assert "pw" not in written
    assert [cells[1:4] for cells in csv.reader(io.StringIO(written))][1:] == [
        ["new", "succeeded", "first"],
        ["", "invalid", ""],
        ["", "succeeded", "'=1+1"],
    ]


def test_a_batch_resumes_without_paying_twice(typed, fleet, tmp_path):
    hold = uuid.uuid4().hex
    texts = [script("a"), script(turn("b", hold=hold)), script("c")]
    Path("rows.jsonl").write_text(as_lines(*texts))
    command = ["run", "helper", "--inputs", "rows.jsonl", "--json"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *command, "--concurrency", "1"], **options) as first:
        until(lambda: fleet.model.holding[hold])
        first.send_signal(signal.SIGINT)
        assert "Detached after 1 of 3 rows" in first.communicate()[1]
    fleet.model.release(hold)

    def paid():
        return [len(fleet.model.requests_for(text)) for text in texts]

    assert paid() == [1, 1, 0]
    Path("rows.jsonl").write_text(as_lines(texts[2], *texts))
    code, out, _ = typed(*command)
    runs = [json.loads(line) for line in out.splitlines()]
    assert [(run["line"], run["output"]) for run in runs] == list(enumerate("cabc", 1))
    assert (code, paid(), runs[0]["priority"]) == (0, [1, 1, 2], "batch")
    assert "4 had run before" in typed(*command)[2]
    typed(*command, "--batch", "again")
    assert paid() == [2, 2, 4]


def test_each_resume_retries_a_failed_row_once(typed, fleet):
    Path("rows.jsonl").write_text(as_lines(text := script(turn("cut", finish="length"))))
    results = [typed("run", "helper", "--inputs", "rows.jsonl", "--json") for _ in range(3)]
    runs = [json.loads(out) for _, out, _ in results]
    assert [run["retry_of"] for run in runs] == [None, runs[0]["id"], runs[1]["id"]]
    assert (results[-1][0], len(fleet.model.requests_for(text))) == (1, 3)


def test_the_rows_of_a_thread_run_in_order(typed, fleet):
    thread = uuid.uuid4().hex
    Path("rows.csv").write_text("Thread ID,input\n" + "".join(f"{thread},{n}\n" for n in range(8)))
    assert typed("run", "helper", "--inputs", "rows.csv")[0] == 0
    messages = fleet.http.get(f"/threads/{thread}").json()["messages"]
    assert [message["content"] for message in messages[::2]] == list("01234567")


def test_the_manuals_example_runs_and_mistakes_cost_no_file(typed):
    write, command = blocks("docs/batches.md", "sh")[0].splitlines()
    subprocess.run(["sh", "-ec", write], check=True)
    assert typed(*shlex.split(command)[1:])[0] == 0
    answers = Path("answers.csv").read_text()
    assert answers.count("succeeded") == 2
    inputs = ("--inputs", "questions.csv")
    assert "would overwrite" in typed("run", "assistant", *inputs, "--output", "questions.csv")[2]
    code, _, err = typed("run", "asistant", *inputs, "--output", "answers.csv")
    assert (code, err.count("Did you mean 'assistant'?")) == (1, 1)
    assert Path("answers.csv").read_text() == answers


def test_a_tsv_may_have_unnamed_columns_round_its_only_named_one(tmp_path):
    for content in ("\tinput\n0\thello\n", "input\t\nhello\ta note\n"):
        assert [row.request for row in read(tmp_path, content)] == [{"input": "hello"}]


def test_a_row_put_into_a_thread_that_has_run_takes_no_other_rows_answer(typed, fleet):
    thread = uuid.uuid4().hex

    def statuses(*texts):
        Path("rows.csv").write_text("thread_id,input\n" + "".join(f"{thread},{t}\n" for t in texts))
        _, out, err = typed("run", "helper", "--inputs", "rows.csv")
        return [row["status"] for row in csv.DictReader(io.StringIO(out))], err

    assert statuses("pay?", "yes")[0] == ["succeeded"] * 2
    assert statuses("pay?", "yes", "more")[0] == ["succeeded"] * 3
    found, err = statuses("refund?", "yes", "pay?", "yes")
    assert found == ["succeeded", "invalid", "invalid", "invalid"]
    assert "line 3: its thread has already run in another order" in err
    messages = fleet.http.get(f"/threads/{thread}").json()["messages"]
    assert [message["content"] for message in messages[::2]] == ["pay?", "yes", "more", "refund?"]


def test_a_resume_finds_a_retry_that_was_made_by_hand(typed, fleet):
    calls = [call("send", tag=tag, lost_until="") for tag in "abc"]
    Path("rows.jsonl").write_text(as_lines(script(*calls, "all sent")))
    command = ("run", "sender", "--inputs", "rows.jsonl", "--json")
    failed = json.loads(typed(*command)[1])
    body = {"limits": {"max_tool_calls": 3}}
    retry = fleet.http.post(f"/runs/{failed['id']}/retry", json=body).json()
    code, out, _ = typed(*command)
    assert (code, json.loads(out)["id"], json.loads(out)["output"]) == (0, retry["id"], "all sent")


def test_a_row_that_cannot_be_retried_says_why(typed):
    thread = uuid.uuid4().hex
    texts = [script(turn("cut", finish="length")), script("fine")]
    Path("rows.jsonl").write_text(as_lines(*({"input": t, "thread_id": thread} for t in texts)))
    typed("run", "helper", "--inputs", "rows.jsonl")
    err = typed("run", "helper", "--inputs", "rows.jsonl")[2]
    assert "line 1: it cannot be retried. The thread has gone on" in err


def test_a_call_with_an_unknown_outcome_is_shown(typed):
    tag = uuid.uuid4().hex
    Path("rows.jsonl").write_text(as_lines(script(call("send", tag=tag, lost_until=tag), "done")))
    _, out, err = typed("run", "sender", "--inputs", "rows.jsonl")
    [row] = csv.DictReader(io.StringIO(out))
    assert row["status"] == "succeeded"
    assert row["error"].endswith("may or may not have had its effect.")
    assert row["error"] in err


def test_the_order_of_a_rows_keys_is_no_change(typed, fleet):
    text = script("once")
    for nested in ({"a": 1, "b": [{"c": 2, "d": 3}]}, {"b": [{"d": 3, "c": 2}], "a": 1}):
        Path("rows.jsonl").write_text(as_lines({"input": text, "metadata": nested}))
        assert typed("run", "helper", "--inputs", "rows.jsonl")[0] == 0
    assert len(fleet.model.requests_for(text)) == 1
