import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet.governance.pii import HeldText, Redactor

FOUND = {
    "ann.lee+shop@mail.example.co.uk": "email",
    "JOSÉ@exämple.de": "email",
    "用户@例子.广告": "email",
    "o'brien@example.com": "email",
    "(415) 555-2671": "phone",
    "415.555.2671": "phone",
    "1-800-555-0199": "phone",
    "+14155552671": "phone",
    "+44 20 7946 0958": "phone",
    "+44.20 7946 0958": "phone",
    "+33.1.23.45.67.89": "phone",
    "+33 1 23 45 67 89": "phone",
    "+1 (415) 555-2671": "phone",
    "078-05-1120": "ssn",
    "078 05 1120": "ssn",
    "4111111111111111": "card",
    "4111 1111 1111 1111": "card",
    "5500-0000-0000-0004": "card",
    "3782 822463 10005": "card",
    "4111\u00a01111\u00a01111\u00a01111": "card",
}
HARMLESS = [
    "4111111111111112",
    "order 1234567890",
    "1798891200006",
    "2027-01-02T12:00:00+01:00",
    "0.4111111111111111",
    "+12345678.25",
    "192.168.100.1",
    "react@18.2.0",
    "img/logo@2x.png",
    "187.44 +12.35 (10.25%)",
    "+1.25 -0.75 2.50",
    "a3f4111111111111111b",
    "550e8400-e29b-41d4-a716-446655440000",
    r'{"name": "Jos\u00e9"}',
]
PIECES = st.lists(
    st.sampled_from([*FOUND, "word", "12", "é", " ", " ", "\n", ", ", ".", '"', "\\"])
)


@pytest.mark.parametrize(("secret", "kind"), FOUND.items())
def test_each_kind_is_found_in_prose_and_in_json(secret, kind):
    mark = f"[REDACTED:{kind}]"
    assert Redactor().text(f"Use '{secret}', or {secret}.") == f"Use '{mark}', or {mark}."
    nested = json.dumps({"a": [{secret: f"line\n{secret}"}]})
    assert json.loads(Redactor().text(nested)) == {"a": [{mark: f"line\n{mark}"}]}


@pytest.mark.parametrize("text", HARMLESS)
def test_other_numbers_and_names_are_left_alone(text):
    assert Redactor().text(text) is text


def test_words_without_spaces_stay_round_an_address():
    assert (
        Redactor().text("请发邮件到bob@example.com申请退款") == "请发邮件到[REDACTED:email]申请退款"
    )


def test_what_looks_like_an_escape_stays_as_it_was_beside_a_match():
    text = r"C:\u12345 \u00e9a\u0040example.com \\u2028 b@example.com\u3002"
    assert Redactor().text(text) == r"C:\u12345 [REDACTED:email] \\u2028 [REDACTED:email]\u3002"


def test_a_card_is_found_beside_other_numbers_and_as_a_json_number():
    assert Redactor().text("2024 4111 1111 1111 1111 123") == "2024 [REDACTED:card] 123"
    text = '{"n": 4111111111111111, "s": "a\\",4111111111111111,b"}'
    assert json.loads(Redactor().text(text)) == {
        "n": "[REDACTED:card]",
        "s": 'a",[REDACTED:card],b',
    }


def test_values_keep_their_shape_and_lose_no_entry():
    value = {"a@example.com": [4111111111111111, 1.5, None, True], "b@example.com": 7}
    assert Redactor().value(value) == {
        "[REDACTED:email]": ["[REDACTED:card]", 1.5, None, True],
        "[REDACTED:email] 1": 7,
    }


@given(PIECES, st.booleans())
def test_json_stays_json_and_keeps_no_match(pieces, ascii_only):
    text = json.dumps({"text": " ".join(pieces)}, ensure_ascii=ascii_only)
    left = json.loads(Redactor().text(text))["text"]
    assert not [secret for secret in FOUND if secret in left]


@given(PIECES, st.integers(1, 9))
def test_however_text_is_cut_the_pieces_add_up_to_the_redacted_whole(pieces, size):
    text, held = "".join(pieces), HeldText(Redactor())
    out = [held.add(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(out) + held.rest() == Redactor().text(text)


def test_clean_words_are_let_out_as_they_come():
    held = HeldText(Redactor())
    assert [held.add(p) for p in ("Call ", "415 ", "555 ", "2671 ", "now ")] == [
        "Call ",
        *("", "", ""),
        "[REDACTED:phone] now ",
    ]
