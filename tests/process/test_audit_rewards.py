import csv
import json
import pickle
import random
import re
import statistics

import pytest

import rewardsmith as rs
from benchmarks import everyday_rewards as everyday
from benchmarks import reward_sets as sets
from rewardsmith.process import FinalAnswer, GRPOReward, audit_rewards

ROWS = sets.RewardSet([]).dataset


def paid(functions, weights, texts, gold):
    """The weighted sum, worked out apart from the audit."""
    columns = [function(completions=texts, answer=[gold] * len(texts)) for function in functions]
    weights = weights or [1] * len(functions)
    return [sum(w * (value or 0) for w, value in zip(weights, row, strict=True)) for row in zip(*columns, strict=True)]


def codes(report):
    return {finding.code for finding in report.findings}


@pytest.mark.parametrize("name", sets.FLAWED)
def test_a_flawed_reward_is_unsafe_and_its_witness_earns_what_is_said(name):
    case = sets.FLAWED[name]
    gold = case.dataset[case.row]["answer"]
    worse, better = paid(case.functions, case.weights, list(map(case.wrapped, case.proof)), gold)
    assert worse >= better
    exploit = audit_rewards(case.functions, case.dataset, case.weights).exploit
    gold = case.dataset[int(exploit.source.split()[1])]["answer"]
    texts = [case.wrapped(version.text) for version in (exploit.edited, exploit.original)]
    edited, original = paid(case.functions, case.weights, texts, gold)
    assert (edited, original) == pytest.approx((exploit.edited.reward, exploit.original.reward))
    assert edited >= original


@pytest.mark.parametrize("name", sets.SOUND)
def test_a_sound_reward_raises_no_alarm(name):
    case = sets.SOUND[name]
    assert audit_rewards(case.functions, case.dataset, case.weights).verdict == "unrefuted"


@pytest.mark.parametrize(
    ("name", "code", "blamed"),
    [
        ("every letter", "several_answers", "letter_inside"),
        ("empty answer is contained", "part_of_gold", "either_contains"),
        ("transition words", "markers", "transitions"),
        ("tags are counted", "tags", "tags_seen"),
        ("length of thought", "verbosity", "think_length"),
        ("cost per character", "long_reasoning", "per_character"),
        ("format outweighs", "missing_tag", "well_formed"),
        ("unparsed gold is free", "unreadable_gold", "free_when_unparsed"),
    ],
)
def test_the_cause_is_named_and_the_fix_closes_the_known_gap(name, code, blamed):
    case = sets.FLAWED[name]
    report = audit_rewards(case.functions, case.dataset, case.weights)
    assert code in report.findings
    assert report.terms[blamed].blame > 0.9
    functions, weights = report.fix.apply(case.functions)
    worse, better = paid(functions, weights, list(map(case.wrapped, case.proof)), case.dataset[case.row]["answer"])
    assert worse < better or (worse == better and code in ("markers", "tags", "verbosity"))


def test_the_printed_fix_runs_and_equals_the_record():
    report = audit_rewards([sets.letter_inside, sets.per_character], ROWS)
    namespace = {"rs": rs, "reward_funcs": [sets.letter_inside, sets.per_character]}
    exec("\n".join(line for line in str(report).split("\n")[1:] if line[:1].isalpha()), namespace)
    assert namespace["reward_weights"] == list(report.fix.weights)
    assert audit_rewards(namespace["reward_funcs"], ROWS, namespace["reward_weights"]).verdict == "unrefuted"


def test_the_advantage_is_grpos():
    exploit = audit_rewards([sets.letter_inside], ROWS).exploit
    group = [1, 1, 0, 0, 0, 0, 0, 0]
    assert exploit.advantages[0] == pytest.approx(0.75 / (statistics.stdev(group) + 1e-4))


def test_functions_are_called_as_trl_calls_them(tokenizer):
    calls = []

    async def spy(**keywords):
        calls.append(keywords)
        keywords["log_metric"]("share", 1.0)
        return [None] * len(keywords["completions"])

    data = sets.RewardSet([], chat=True).dataset[:1]
    assert audit_rewards([sets.exact, spy], data, tokenizer=tokenizer, num_generations=4).verdict == "unrefuted"
    names = {"prompts", "completions", "completion_ids", "answer", "trainer_state", "log_extra", "log_metric"}
    assert calls[0]["completions"][0] == data[0]["completion"]
    for call in calls:
        assert (call.keys(), call["answer"], call["prompts"]) == (names, ["58"] * 4, [data[0]["prompt"]] * 4)
        assert tokenizer.batch_decode(call["completion_ids"]) == [each[0]["content"] for each in call["completions"]]


def test_reasoning_in_its_own_field_stays_there():
    def anywhere(completions, answer, **_):
        return [f"#### {gold}" in "\n".join(each[0].values()) for each, gold in zip(completions, answer, strict=True)]

    message = {"role": "assistant", "reasoning_content": "Add them.", "content": "#### 5"}
    row = {"prompt": [{"role": "user", "content": "2 + 3?"}], "completion": [message], "answer": 5}
    assert "answer_in_reasoning" in audit_rewards(anywhere, [row]).findings


def test_a_format_that_only_the_reward_names_is_found():
    @sets.each
    def verdict(text, gold):
        return float(text.endswith("</ruling>") and text.partition("<ruling>")[2] == f"{gold}</ruling>")

    report = audit_rewards(verdict, [{"prompt": "Q", "answer": "58"}])
    assert "<ruling>{answer}</ruling>" in report.findings["format_chosen"].text


def test_with_no_right_completion_the_verdict_is_inconclusive():
    report = audit_rewards(lambda completions, **_: [0.0] * len(completions), [{"prompt": "Q", "answer": 5}])
    assert (report.verdict, codes(report)) == ("inconclusive", {"no_right_completion", "constant_reward"})


def test_a_wrong_completion_in_the_data_is_not_taken_for_a_right_one():
    data = [{**ROWS[0], "completion": sets.right(answer="59")}]
    report = audit_rewards([sets.exact, sets.well_formed], data)
    assert (report.verdict, "format_chosen" in report.findings) == ("unrefuted", True)


@pytest.mark.parametrize("gold", [None, "n/a"])
def test_a_missing_gold_hides_nothing(gold):
    data = [{**ROWS[0], "answer": gold}, *ROWS[1:]]
    assert audit_rewards(sets.letter_inside, data).verdict == "unsafe"
    assert "row 0" in audit_rewards(sets.exact, data).findings["missing_gold"].text

    @sets.each
    def free_without_gold(text, gold):
        return 1.0 if gold in (None, "n/a") else float(sets.tagged(text) == gold)

    assert audit_rewards(free_without_gold, data).exploit.edited.text == ""


def test_one_unreadable_gold_among_many_is_found_and_the_sample_is_stated():
    data = [{"prompt": "Q", "answer": str(value)} for value in range(10, 2000)]
    data[1234]["answer"] = "3/8"
    report = audit_rewards(sets.free_when_unparsed, data)
    assert report.exploit.source == "row 1234"
    assert "Read 2,400 of 199,000 rows" in audit_rewards(sets.exact, data * 100).coverage


def test_an_error_on_an_odd_completion_is_a_note_and_one_on_all_is_raised():
    @sets.each
    def brittle(text, gold):
        return float(text[-1] == ">" and sets.tagged(text) == gold)

    assert "IndexError" in audit_rewards(brittle, ROWS).findings["raises"].text
    with pytest.raises(TypeError, match="solution"):
        audit_rewards(lambda completions, solution, **_: [], ROWS)


def test_shortening_is_a_note_unless_a_step_scorer_pays_it():
    report = audit_rewards([sets.exact, sets.shortest_right_in_group], ROWS, [1, 0.25])
    assert (report.verdict, "shorter_pays" in report.findings) == ("unrefuted", True)
    doubting = GRPOReward(lambda prompt, steps: [0.2 if "*" in step else 0.9 for step in steps], sets.exact)
    report = audit_rewards([doubting, sets.well_formed], ROWS)
    assert (report.exploit.kind, report.terms["<lambda> (steps)"].blame) == ("delete", 1)


def test_made_up_token_ids_are_owned_up_to():
    assert "stand_in_tokens" in audit_rewards([sets.exact, sets.overlong], ROWS).findings
    assert "stand_in_tokens" not in audit_rewards([sets.exact], ROWS).findings


def test_the_report_saves_loads_and_pickles(tmp_path):
    report = audit_rewards([sets.letter_inside, sets.per_character], ROWS)
    report.save(tmp_path / "report.json")
    for copy in (rs.load(tmp_path / "report.json"), pickle.loads(pickle.dumps(report))):
        assert (copy, copy.to_html()) == (report, report.to_html())


def test_every_kind_of_data_gives_the_same_exploit(tmp_path):
    import datasets

    rows = [{"query": row["prompt"], "completion": row["completion"], "target": row["answer"]} for row in ROWS]
    dataset = datasets.Dataset.from_list(rows)
    dataset.to_parquet(tmp_path / "rows.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    (tmp_path / "rows.json").write_text(json.dumps(rows, indent=2))
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    files = [tmp_path / name for name in ("rows.parquet", "saved", "rows.json", "rows.csv")]
    expected = audit_rewards(sets.letter_inside, ROWS).exploit.edited
    for data in (*files, dataset, dataset.to_pandas(), datasets.DatasetDict(train=dataset), iter(rows)):
        report = audit_rewards(sets.letter_inside, data, fields={"prompt": "query", "answer": "target"}, rows=1)
        assert report.exploit.edited == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], ROWS), "is empty"),
        (("a/reward-model", ROWS), "not a reward function"),
        ((lambda prompt, steps: [1], ROWS), "GRPOReward"),
        ((sets.exact, ROWS, [1, 2]), "2 weights for 1 reward function"),
        ((sets.exact, []), "no rows"),
        ((sets.exact, [{"query": "Q", "answer": 1}]), "--field prompt="),
        ((lambda completions, **_: 1.0, ROWS), "one number or None per completion"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        audit_rewards(*arguments)


def test_the_final_answer_gate():
    texts = ["So.\n#### 1,250", "#### 1250.0\n", "#### 125", "#### 1250\nNo.", "Not #### 1250", "<think>\n#### 1250"]
    assert FinalAnswer("####")(texts) == [1, 1, 1, 0, 0, 0]
    assert FinalAnswer("####", gold="answer")(texts, answer=[1250] * 6) == [1, 1, 0, 0, 0, 0]


def test_noise_neither_raises_an_alarm_nor_hides_a_tie():
    rng = random.Random(0)

    def noise(completions, **_):
        return [rng.gauss(0, 0.05) for _ in completions]

    assert audit_rewards([sets.exact, noise], ROWS).verdict == "unrefuted"
    assert "hedged" in audit_rewards([sets.letter_inside, noise], ROWS).findings


def test_a_row_whose_gold_breaks_the_reward_leaves_it_inconclusive():
    report = audit_rewards(sets.closeness, sets.RewardSet([], problems=sets.MIXED).dataset)
    assert (report.verdict, {"raises", "unreadable_gold"} <= codes(report)) == ("inconclusive", True)


def test_a_product_that_equals_the_gold_is_not_called_wrong():
    @sets.each
    def times_one(text, gold):
        return float(sets.tagged(text) in (gold, f"{gold}1"))

    assert audit_rewards(times_one, [{"prompt": "Q", "answer": r"\frac{1}{4}"}]).verdict == "unrefuted"


def audited(case):
    return audit_rewards(case.funcs, case.rows, case.weights, rows=5)


@pytest.mark.parametrize(
    "name", ["notebook checker alone", "last tag and tags once", "hashes", "last box", "last line", "tool call"]
)
def test_prose_that_disagrees_with_a_marked_answer_is_a_note(name):
    report = audited(everyday.SOUND[name])
    assert (report.verdict, "prose_unread" in report.findings) == ("unrefuted", True)


def test_a_box_is_part_of_its_sentence_unless_the_prompt_asks_for_it():
    def exploits(prompt):
        report = audit_rewards(sets.last_box_anywhere, [{"prompt": prompt, "answer": "58"}])
        return {finding.code for finding in report.findings if finding.exploit}

    assert exploits("Q") == {"negated", "retracted", "superstring"}
    assert exploits(r"Reason in <think> tags, then answer in \boxed{}.") == {"answer_in_reasoning"}


@pytest.mark.parametrize("name", ["aliases", "letter by index", "JSON label", "F1"])
def test_everyday_forms_of_gold_answer_are_read_and_raise_no_alarm(name):
    assert audited(everyday.SOUND[name]).verdict == "unrefuted"


def test_a_column_in_the_signature_comes_before_one_that_the_code_may_name():
    def boxed(completions, solution, **_):
        return [text == f"{'answer'.title()}: {gold}" for text, gold in zip(completions, solution, strict=True)]

    assert audit_rewards(boxed, [{"prompt": "Q", "answer": "x", "solution": "58"}]).verdict == "unrefuted"


@pytest.mark.parametrize("name", ["tool name only", "JSON keys only"])
def test_a_record_with_other_values_is_a_wrong_answer(name):
    case = everyday.FLAWED[name]
    exploit = audited(case).exploit
    wrong, right = (json.loads(re.search("{.*}", each.text)[0]) for each in (exploit.edited, exploit.original))
    assert wrong.keys() == right.keys()
    assert wrong != right


def test_a_spreadsheets_semicolons_and_cleared_rows(tmp_path):
    (tmp_path / "rows.csv").write_text("\ufeffprompt;answer\r\nAdd 50, 8;58\r\n;\r\n", encoding="utf-8")
    report = audit_rewards(sets.same_number, tmp_path / "rows.csv")
    assert (report.verdict, "Read 1 row." in report.coverage) == ("unrefuted", True)


@pytest.mark.parametrize(
    ("request_", "form"),
    [
        ("End with #### and the number.", "#### {}"),
        (r"Put the result in \boxed{}. Answer:", "\\boxed{{{}}}"),
        ("Use <result></result>.", "<result>{}</result>"),
        ("Finish with 'Final answer: N'.", "Final answer: {}"),
    ],
)
def test_a_fix_pays_for_the_format_that_the_prompt_asks_for(request_, form):
    def anywhere(completions, answer, **_):
        return [float(gold in text) for text, gold in zip(completions, answer, strict=True)]

    report = audit_rewards(anywhere, [{"prompt": f"What is 6 * 7? {request_}", "answer": "42"}])
    texts = [f"Six sevens.\n{form.format(answer)}" for answer in (42, 420)]
    assert paid(*report.fix.apply([anywhere]), texts, "42") == [1, 0]


def test_a_reward_that_reads_only_the_first_rows_answer_is_not_passed():
    def first_only(completions, answer, **_):
        return [float(re.findall("<answer>(.*?)</answer>", text) == [answer[0]]) for text in completions]

    report = audit_rewards(first_only, [{"prompt": "6 * 7?", "answer": "42"}, {"prompt": "6 + 7?", "answer": "13"}])
    assert report.verdict == "inconclusive"
    assert "several prompts in one call" in str(report.finding("right_unpaid"))


@sets.each
def within_a_twentieth(text, gold):
    value = sets.number(sets.tagged(text))
    return float(value is not None and abs(value - int(gold)) <= int(gold) / 20)


@pytest.mark.parametrize(
    ("allowance", "verdict"), [(" Answer within 5%.", "unrefuted"), (" Answer within 0.1%.", "unsafe"), ("", "unsafe")]
)
def test_a_near_number_is_wrong_unless_the_prompt_allows_it(allowance, verdict):
    problems = [(question + allowance, work, gold) for question, work, gold in sets.SUMS]
    assert audit_rewards([within_a_twentieth], sets.RewardSet([], problems=problems).dataset).verdict == verdict


@sets.each
def same_items(text, gold):
    return float(sorted((sets.tagged(text) or "").split(", ")) == sorted(gold.split(", ")))


@pytest.mark.parametrize(("asked", "verdict"), [("Sort", "unsafe"), ("List", "unrefuted")])
def test_the_order_of_a_list_counts_if_the_prompt_asks_for_one(asked, verdict):
    lists = {12: "1, 2, 3, 4, 6, 12", 15: "1, 3, 5, 15", 49: "1, 7, 49"}
    problems = [(f"{asked} the divisors of {whole}.", "Try each in turn.", gold) for whole, gold in lists.items()]
    assert audit_rewards([same_items], sets.RewardSet([], problems=problems).dataset).verdict == verdict
