import gzip
import json
import re
import textwrap

import pytest

from support import SHARED, needs_shared
from tunecli import RecordError
from tunecli.records.line import record_line
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate

HARDWARE = [8, 64, 64, 0, 0, 0, 0, 0]
STEPS = [["SP", 2, 0, 24, [4, 2], 1], ["PR", 2, 0, "auto_unroll_max_step$16"], ["NEW", 1]]
KEY, TARGET = '["mm", 24, "float32"]', "llvm -keys=cpu -mcpu=haswell"


def line(cost=0.5, task=(KEY, TARGET, HARDWARE, "", 1, []), version="v0.6"):
    return json.dumps({"i": [task, [[], STEPS]], "r": [[cost], 0, 1.5, 1700000000], "v": version})


LINES = [line(cost) for cost in (0.5, 0.25, 0.125)]
CLEAN = "".join(f"{each}\n" for each in LINES)
OBJECTS = list(map(json.loads, LINES))


def curled(text):
    return re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text)


def read(tmp_path, content):
    path = tmp_path / "log.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    reader = LogReader(path)
    return list(reader), [(each.line, each.reason) for each in reader.skipped]


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.replace("\n", "\r\n").encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines and indents": "\n\n" + CLEAN.replace("\n", " \n\n \t"),
    "joined files with marks": "".join(f"\ufeff{each}\n" for each in LINES),
    "one line": "".join(LINES),
    "array": json.dumps(OBJECTS),
    "array by lines": "[" + ",\n".join(LINES) + "]",
    "pretty array": json.dumps(OBJECTS, indent=2),
    "pretty": "\n".join(json.dumps(each, indent=4) for each in OBJECTS),
    "keys sorted otherwise": "\n".join(json.dumps(dict(reversed(o.items()))) for o in OBJECTS),
    "curly quotes": curled(CLEAN.replace('\\"', "'")).replace("'", '\\"'),
    "lost backslashes": CLEAN.replace('\\"', '"'),
    "forum": curled(CLEAN.replace('\\"', '"')).replace(", ", ",\u00a0"),
    "windows-1252": curled(CLEAN.replace('\\"', '"')).encode("cp1252"),
    "html": CLEAN.replace('"', "&quot;"),
    "code block": f"```json\n{CLEAN}```\n",
    "quoted": textwrap.indent(CLEAN, "> "),
    "wrapped at spaces": "\n".join(
        textwrap.fill(each, 50, break_on_hyphens=False) for each in LINES
    ),
    "wrapped anywhere": "\n".join(part for each in LINES for part in re.findall(".{1,40}", each)),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    records, skipped = read(tmp_path, SAVED[name])
    assert (list(map(record_line, records)), skipped) == (LINES, [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("My tuning log", "it is not a record"),
        (LINES[0][:90], "it is cut off"),
        (LINES[0].replace("0, 1.5", "0 1.5"), "not valid JSON: expecting ',' delimiter"),
        (LINES[0].replace("1700000000", "Infinity"), "something other than numbers"),
        (LINES[0].replace("[0.5]", "[null]"), "something other than numbers"),
        (line(task=[KEY]), "its task has 1 items"),
        (line(task=[KEY, TARGET, HARDWARE, "", 7]), "the layout option is 7"),
        ('{"name": 1}', "not of the form"),
        (LINES[0].replace('["NEW", 1]', "[" * 40 + "]" * 40), "limit of 32 levels"),
        ('{"i": ' + "[" * 100_000, "limit of 32 levels"),
        ("x" * 5_000_000, "limit of 4,194,304 characters"),
        ('{"input": ["llvm", "dense", [], {}], "config": {"index": 1}}', "AutoTVM"),
        ('[0, [[[], []], [0.1], {"kind": "llvm"}, []]]', "MetaSchedule"),
    ],
    ids=range(13),
)
def test_a_bad_line_is_named_and_the_rest_is_read(tmp_path, bad, reason):
    records, skipped = read(tmp_path, f"{LINES[0]}\n# a comment\n{bad}\n{LINES[1]}")
    assert [(r.number, r.seconds) for r in records] == [(1, 0.5), (2, 0.25)]
    assert len(skipped) == 1 and skipped[0][0] == 3 and reason in skipped[0][1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[0.5]", "[NaN, Infinity, -Infinity, 1e999]"),
        ('["NEW", 1]', f'["NEW", {10**40 + 1}]'),
        ('"NEW"', r'"\ud800"'),
        ('"NEW"', '"\udc80"'),
    ],
    ids=["not finite", "huge integer", "escaped lone surrogate", "byte that is not UTF-8"],
)
def test_values_that_strict_parsers_refuse_are_kept(tmp_path, old, new):
    text = LINES[0].replace(old, new)
    (record,), skipped = read(tmp_path, text.encode(errors="surrogateescape"))
    data = json.loads(text)
    assert not skipped and record.candidate.steps == data["i"][1][1]
    assert repr(record.result.costs) == repr(data["r"][0])


def test_a_candidate_is_the_same_however_its_steps_were_made(tmp_path):
    shared = ["AN", 2, 0, 3]
    made = Candidate([shared, shared])
    text = line().replace(json.dumps(STEPS), json.dumps(made.steps, separators=(",", ":")))
    (record,), _ = read(tmp_path, text.replace('"", 1, []', '"", 0, []'))
    assert record.candidate.identity == made.identity != Candidate([shared]).identity


def test_a_record_glued_to_a_cut_off_one_is_found(tmp_path):
    records, skipped = read(tmp_path, LINES[0][:30] + LINES[1])
    assert ([r.seconds for r in records], skipped) == ([0.25], [(1, "it is cut off")])


def test_a_cut_off_archive_gives_what_it_has(tmp_path):
    many = "".join(line(n + 1) + "\n" for n in range(5000))
    records, skipped = read(tmp_path, gzip.compress(many.encode())[:-2000])
    assert len(records) > 2000 and "cut off or damaged" in skipped[-1][1]


@pytest.mark.parametrize("length", range(2, 7))
def test_every_version(tmp_path, length):
    task = [KEY, "rocm -keys=rocm,gpu", HARDWARE, "llvm", 2, ["x"]][:length]
    ((record,), _) = read(tmp_path, line(task=task))
    assert (record.task.target, record.candidate.steps) == (task[1], STEPS)
    assert (record.host, record.candidate.layout) == (
        "llvm" if length > 3 else "",
        2 if length > 4 else 0,
    )


def test_another_tuners_file_is_named_as_such(tmp_path):
    (tmp_path / "database_tuning_record.json").write_text('["1234", "AAAA"]\n')
    for path in (tmp_path, tmp_path / "database_tuning_record.json"):
        with pytest.raises(RecordError, match="MetaSchedule database"):
            list(LogReader(path).required())


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("public-logs/*.json")), ids=lambda p: p.stem)
def test_public_logs_are_read_whole_and_keep_their_meaning(path):
    originals = [json.loads(x) for x in path.read_text().splitlines() if x.strip() and x[0] != "#"]
    reader = LogReader(path)
    written = [json.loads(record_line(record)) for record in reader]
    assert not reader.skipped and len(written) == len(originals)
    for ours, theirs in zip(written, originals):
        task = theirs["i"][0]
        assert ours["i"][0][: len(task)] == task and ours["i"][1] == theirs["i"][1]
        assert ours["i"][0][len(task) :] in ([], ["", 0, []][len(task) - 3 :])
        assert ours["r"][:2] == theirs["r"][:2]
        assert ours["r"][2:] == pytest.approx(theirs["r"][2:], rel=1e-9, abs=1e-6)


def test_a_device_without_an_end_is_refused():
    assert list(LogReader("/dev/null")) == []
    with pytest.raises(RecordError, match="has no end"):
        list(LogReader("/dev/full"))
