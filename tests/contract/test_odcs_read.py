import re
import subprocess
import sys

import polars as pl
import pytest

from tests.support.contracts import make_contract
from tests.support.odcs import HEAD, exported, foreign
from tests.support.row_rules import broken
from tests.support.shared import ROOT, SHARED
from tickgate.contract.load import load
from tickgate.contract.registry import resolve, versions
from tickgate.errors import ContractError
from tickgate.files.check import check

NOW = 1_700_000_000_000
EXAMPLES = {
    "valid/all-data-types": (74, "cannot enforce uniqueItems"),
    "valid/column-accuracy": None,
    "valid/column-completeness": (18, "primaryKey: tickgate cannot enforce this without event time"),
    "valid/column-custom": (22, "custom engine 'soda'"),
    "valid/database-table-sla": (8, "no fields"),
    "valid/full-example": (170, "several tables"),
    "valid/kafka-schema": None,
    "valid/kafka-schemaregistry": (8, "has no properties"),
    "valid/kafka-server": (7, "has no properties"),
    "invalid/invalid-api-version": (5, "not valid ODCS: 'v4.0.0'"),
    "invalid/invalid-kind": (6, "not valid ODCS: 'DataModel'"),
    "invalid/invalid-quality-metric": (17, "not valid ODCS: 'invalidMetric'"),
    "invalid/missing-required-fields": (4, "'id' is a required"),
    "invalid/quality-multiple-operators": (17, "mustBe and mustNotBe"),
    "invalid/quality-mustbebetween-wrong-size": (15, "mustBeBetween: not valid ODCS: [100] is too short"),
    "invalid/quality-sql-missing-query": (17, "'query' is a required"),
    "invalid/schema-property-missing-name": (13, "'name' is a required"),
}


def example(name):
    if not (SHARED / "odcs").is_dir():
        pytest.skip("the standard's examples are not beside the repository")
    return SHARED / "odcs" / f"{name}.odcs.yaml"


def assert_refused(loading, line, cause):
    with pytest.raises(ContractError) as caught:
        loading()
    assert re.search(rf"\.odcs\.yaml:{line}: .*{re.escape(cause)}", str(caught.value)), caught.value


@pytest.mark.parametrize("name", [name for name, refusal in EXAMPLES.items() if refusal])
def test_the_standards_examples_are_refused_with_line_and_cause(name):
    path = example(name)
    assert_refused(lambda: load(path), *EXAMPLES[name])


def test_the_standards_other_examples_are_enforced():
    orders, air = load(example("valid/kafka-schema")), load(example("valid/column-accuracy"))
    assert (orders.name, orders.topics.raw) == ("orders@0.0.1", "orders")
    assert broken(orders, [{"cust_id": "a", "prod_id": "b", "qty": None}]) == [["qty.not_null"]]
    ticks = [{"DataValue": value} for value in (1.0, None, 0.0, 500.0)]
    assert broken(air, ticks) == [[], [], ["DataValue.sql"], ["DataValue.sql"]]
    assert len(list((SHARED / "odcs").glob("*/*.yaml"))) == len(EXAMPLES)


def options(kind, text):
    return f"logicalType: {kind}, logicalTypeOptions: {{{text}}}"


def quality(kind, text):
    return f"logicalType: {kind}, quality: [{{{text}}}]"


@pytest.mark.parametrize(
    ("words", "good", "bad", "rule"),
    [
        ("logicalType: string, required: true", [""], None, "not_null"),
        ("physicalType: varchar(2)", ["ab", None], "abc", "maxLength"),
        ("logicalType: string, enum: [{value: 007}, {value: null}]", ["007", None], "7", "one_of"),
        ("physicalType: enum, enum: [{value: A}]", ["A"], "B", "one_of"),
        (options("number", "minimum: 0"), [0.0, None], -0.1, "min"),
        (options("number", "exclusiveMaximum: 1"), [0.9], 1.0, "below"),
        (options("number", "multipleOf: 0.01"), [0.07], 0.075, "multipleOf"),
        (options("number", "maximum: 1") + ", physicalType: string", ["1.0"], "1.01", "max"),
        (options("integer", "format: u8"), [0, 255], 256, "format"),
        (options("integer", "format: u64"), [2**40], -1, "format"),
        (options("string", "minLength: 2"), ["éé"], "é", "minLength"),
        (options("string", "pattern: 'b+'"), ["abc", "a\nb"], "ac", "pattern"),
        (options("string", "pattern: '^b+$'"), ["bb"], "abb", "pattern"),
        (options("string", "pattern: '^a|b$'"), ["ax", "xb"], "xa", "pattern"),
        (options("string", "pattern: '^(?:a)|(?:b)$'"), ["ax", "xb"], "xa", "pattern"),
        (options("string", "format: uuid"), ["53581432-6c55-4ba2-a65f-72344a91553a"], "x", "format"),
        (options("time", "maximum: '00:00:01'"), [1000], 1001, "max"),
        (
            options("timestamp", "minimum: '1970-01-02 10:00', defaultTimezone: Etc/GMT-10"),
            [864 * 10**5],
            0,
            "min",
        ),
        (
            options("array", "maxItems: 1") + ", items: {logicalType: integer}",
            [[1], None],
            [1, 2],
            "maxItems",
        ),
        (f"logicalType: array, items: {{{options('integer', 'minimum: 1')}}}", [[1]], [1, 0], "min"),
        (
            "logicalType: array, required: true, items: {physicalType: int, required: false}",
            [[None]],
            None,
            "required",
        ),
        (quality("string", "metric: nullValues, mustBeLessThan: 1"), ["a"], None, "not_null"),
        (
            quality("string", "metric: invalidValues, arguments: {validValues: [1.10]}, mustBe: 0"),
            ["1.10"],
            "1.1",
            "one_of",
        ),
        (
            quality("string", "metric: missingValues, arguments: {missingValues: [null, n'a]}, mustBe: 0"),
            ["a"],
            "n'a",
            "missingValues",
        ),
        (
            quality(
                "string", r"metric: invalidValues, arguments: {pattern: '\d'}, mustBe: 0, severity: info"
            ),
            ["a1"],
            "d",
            "invalidValues",
        ),
        (
            quality(
                "integer",
                "type: sql, query: 'select count(*) from {object} where {property} > 1;', mustBe: 0",
            ),
            [1, None],
            2,
            "sql",
        ),
    ],
)
def test_a_propertys_words_are_enforced(tmp_path, words, good, bad, rule):
    contract = foreign(tmp_path, f"- {{name: Ending, physicalName: end, {words}}}")
    ticks = [{"ts": NOW, "end": value} for value in (*good, bad)]
    assert broken(contract, ticks) == [[]] * len(good) + [[f"end.{rule}"]]


def test_a_nested_property_is_a_field_with_a_path(tmp_path):
    inner = f"properties: [{{name: end, {options('string', 'maxLength: 1')}}}]"
    contract = foreign(tmp_path, f"- {{name: venue, {options('object', 'required: [end]')}, {inner}}}")
    ticks = [{"ts": NOW, "venue": venue} for venue in (None, {"end": None}, {"end": "ab"})]
    assert broken(contract, ticks) == [[], ["venue.end.not_null"], ["venue.end.maxLength"]]


def events(tmp_path, contract, values):
    frame = pl.DataFrame(
        {"ts": [NOW + i for i in range(len(values))], "x": pl.Series(values, dtype=pl.String)}
    )
    frame.cast(dict(contract.schema.dtypes)).write_parquet(tmp_path / "ticks.parquet")
    report = check([tmp_path / "ticks.parquet"], contract).as_json()
    return [(event["event"], event["rule"]) for event in report["events"] if event["event"] != "rejecting"]


@pytest.mark.parametrize(
    ("words", "fault", "allowed"),
    [
        ("metric: nullValues, unit: percent, mustBeLessThan: 7", None, 6),
        ("metric: nullValues, unit: percent, mustBeLessOrEqualTo: 7", None, 7),
        ("metric: nullValues, mustBeLessThan: 7", None, 6),
        ("metric: nullValues, mustBeBetween: [0, 7]", None, 7),
        ("metric: missingValues, unit: percent, mustBeLessOrEqualTo: 7", None, 7),
        ("metric: invalidValues, arguments: {validValues: [a]}, unit: percent, mustBeLessThan: 7", "b", 6),
        ("metric: invalidValues, arguments: {validValues: [a]}, mustBeLessOrEqualTo: 7", "b", 7),
    ],
)
def test_a_tolerance_holds_at_the_first_fault_too_many(tmp_path, words, fault, allowed):
    over = "customProperties: [{property: tickgate, value: {over: 100 ticks}}]"
    contract = foreign(tmp_path, f"- {{name: x, {quality('string', f'name: few faults, {words}, {over}')}}}")
    for faults, expected in ((allowed, []), (allowed + 1, [("held", "few_faults")])):
        assert events(tmp_path, contract, [fault] * faults + ["a"] * (100 - faults)) == expected


def test_keys_levels_counts_and_owners_become_the_contracts(tmp_path):
    rest = """\
    quality:
      - {metric: duplicateValues, mustBe: 0, arguments: {properties: [ts, b, a]}}
      - {metric: rowCount, mustBeGreaterThan: 9, severity: warning, customProperties: [{property: tickgate, value: {over: 1m}}]}
team: [{username: gone, role: owner, dateOut: 2020-01-01}, {username: ann, role: Owner}]
slaProperties:
  - {property: freshness, value: PT1M30S, element: orders.ts}
  - {property: frequency, value: 0.5, unit: h}
  - {property: endOfLife, value: 2040-01-01}
  - {property: retention, value: 1, customProperties: [{property: tickgate, value: {enforce: false}}]}
"""  # noqa: E501
    keys = "".join(
        f"- {{name: {name}, logicalType: string, primaryKey: true, primaryKeyPosition: {position}}}\n"
        for name, position in (("a", 2), ("b", 1))
    )
    contract = foreign(tmp_path, keys, rest)
    assert (contract.time, contract.dedup.key, contract.owners["source"]) == ("ts", ("b", "a"), "ann")
    assert contract.spec.rules == {
        "rowCount": {"rows": {"min": 10}, "action": "alert", "over": "1m"},
        "freshness": {"freshness": "90s"},
        "frequency": {"silence": "30m", "per": "partition"},
    }


def ours(text):
    return f"customProperties: [{{property: tickgate, value: {{{text}}}}}]"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("logicalType: string, requird: true", "'requird' was unexpected"),
        ("logicalType: string, relationships: [{to: a.b}]", "foreign key to a.b"),
        ("logicalType: string, physicalName: a b", "not an Avro name"),
        ("logicalType: timestamp, physicalType: string", "cannot read a string as"),
        ("logicalType: number, physicalType: decimal", "needs its size"),
        ("logicalType: string, unique: true", "the dedup key may not be null"),
        ("logicalType: array, items: {logicalType: string, unique: true}", "unique inside an array"),
        ("logicalType: array, items: {logicalType: string, required: true}", "cannot be required alone"),
        (f"logicalType: array, items: {{{options('string', 'maxLength: 1')}}}", "cannot enforce maxLength"),
        (options("boolean", "pattern: 5"), "has no options"),
        (
            "logicalType: array, items: {physicalType: int, properties: [{name: a, physicalType: int}]}",
            "'properties' was unexpected",
        ),
        (options("string", "format: email"), "the format email"),
        (options("string", "pattern: '(?=a)'"), "pattern"),
        (options("number", "minimum: 2, maximum: 1"), "x.logicalTypeOptions.maximum: no value can keep"),
        (options("number", "minimum: 2") + ", " + ours("min: 3"), "already given on line 10"),
        ("logicalType: number, " + ours("units: USD"), "did you mean 'unit'"),
        (quality("string", "type: text, description: be nice"), "only text"),
        (quality("string", "description: be nice"), "only text"),
        (quality("string", "metric: nullValues, mustBeLessThan: 9"), "give it a window"),
        (quality("string", "metric: nullValues, mustBeGreaterThan: 9"), "a least number"),
        (quality("string", "metric: nullValues, mustNotBe: 9"), "cannot enforce mustNotBe"),
        (quality("string", "metric: rowCount, mustBe: 9"), "rowCount of a whole table"),
        (quality("string", "metric: duplicateValues, mustBeLessThan: 9"), "cannot enforce duplicateValues"),
        (
            quality("string", "metric: invalidValues, arguments: {values: [a]}, mustBe: 0"),
            "no argument 'values'",
        ),
        (quality("string", "type: sql, query: select sum(x) from orders, mustBe: 0"), "SQL over a table"),
        (
            quality("string", "type: sql, query: select count(*) from other where x = 1, mustBe: 0"),
            "across tables",
        ),
        (
            quality(
                "string", "type: sql, query: select count(*) from orders where x in (select 1), mustBe: 0"
            ),
            "x.quality",
        ),
    ],
)
def test_what_a_property_asks_in_vain_is_refused_by_name(tmp_path, words, cause):
    assert_refused(lambda: foreign(tmp_path, f"- {{name: x, {words}}}"), 10, cause)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("slaProperties: [{property: retention, value: 3, unit: y}]", "the service level retention"),
        ("slaProperties: [{property: latency, value: 3}]", "needs a number with a unit"),
        ("slaProperties: [{property: latency, value: PT1S, element: other.ts}]", "no property 'other.ts'"),
        ("      - {name: ts, physicalType: int}", "declared twice"),
        (ours("rules: {spike: {jump: prize, max: 5%}}"), "tickgate.rules.spike.jump"),
        (ours("symbols: x"), "did you mean 'symbol'"),
        (f"description: {{{ours('time: ts')}}}", "is not read under description"),
        ("customProperties: [{property: tickgate.time, value: ts}]", "is called 'tickgate'"),
    ],
)
def test_what_the_file_asks_in_vain_is_refused_by_name(tmp_path, rest, cause):
    assert_refused(lambda: foreign(tmp_path, "", rest), 11, cause)


def test_a_second_unique_key_is_refused(tmp_path):
    keys = "".join(f"- {{name: {name}, physicalType: int, required: true, unique: true}}\n" for name in "ab")
    assert_refused(lambda: foreign(tmp_path, keys), 11, "two unique keys, (a) and (b)")


def test_the_words_of_version_3_0_are_understood(tmp_path):
    words = options("integer", "minimum: 0, exclusiveMinimum: true") + ", quality: [{rule: nullCheck}]"
    path = tmp_path / "old.yaml"
    path.write_text(HEAD.replace("v3.1.0", "v3.0.2") + f"      - {{name: x, {words}}}")
    assert broken(load(path), [{"ts": NOW, "x": x} for x in (1, 0, None)]) == [
        [],
        ["x.above"],
        ["x.not_null"],
    ]


def test_the_registry_holds_odcs_files_among_the_others(tmp_path):
    registry = tmp_path / "registry"
    first = make_contract(registry / "trades").path.rename(registry / "trades/1.0.0.yaml")
    second = exported(make_contract(tmp_path, "version: 1.10.0"), registry / "trades/1.10.0.odcs.yaml")
    assert versions("trades", registry) == [first, second]
    assert resolve("trades", registry).path == resolve("trades@1.10.0", registry).path == second
    second.rename(registry / "trades/2.0.0.odcs.yaml")
    assert_refused(lambda: resolve("trades", registry), 5, "place in the registry says 2.0.0")
    (registry / "trades/2.0.0.yaml").touch()
    with pytest.raises(ContractError, match="is the same version"):
        versions("trades", registry)


def test_the_manuals_file_loads(tmp_path):
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/odcs.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    (tmp_path / "x.odcs.yaml").write_text(text)
    assert sorted(load(tmp_path / "x.odcs.yaml").spec.rules) == ["latency", "sided", "spike"]


def test_an_ordinary_contract_does_not_pay_for_the_validator():
    code = "import sys; from tickgate.contract.load import load; load(sys.argv[1]); print(list(sys.modules))"
    command = [sys.executable, "-c", code, ROOT / "registry/trades/1.0.0.yaml"]
    assert "jsonschema" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout
