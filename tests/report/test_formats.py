import csv
import io

import pytest
from markdown_it import MarkdownIt

from dppo.report.formats import Column, Table, to_csv, to_latex, to_markdown
from dppo.report.statistics import Estimate

COLUMNS = [Column("run", "text"), Column("score", "estimate")]


def table(name):
    return Table("t", "T", "A caption.", COLUMNS, [[name, Estimate(-1.5, -2.25, 0.125)]])


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+a", "'+a"),
        ("-2+3", "'-2+3"),
        (" @SUM(1)", "' @SUM(1)"),
        ("a;=1", "a;'=1"),
        ("\t=1", r"\t=1"),
        ('lr=1, "b"', 'lr=1, "b"'),
        ("-0.5", "-0.5"),
    ],
)
def test_csv_holds_no_formula_and_keeps_numbers_whole(name, cell):
    assert list(csv.reader(io.StringIO(to_csv(table(name))))) == [
        ["run", "score", "score low", "score high"],
        [cell, "-1.5", "-2.25", "0.125"],
    ]


@pytest.mark.parametrize("name", ["a|b", "a\\|b", "*a* _b_ `c` ~~d~~", "![a](b) <b>c</b> &amp;", "a\\"])
def test_a_markdown_parser_reads_a_name_back_as_text(name):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(table(name)))
    cells = [
        [(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"
    ]
    assert cells[2:4] == [[("text", name)], [("text", "-1.50 [-2.25, 0.12]")]]


def test_latex_has_no_command_from_a_name():
    row = to_latex(table("[x]\\input{y} 5% $a_b^c$ & #~--\n")).splitlines()[9]
    assert row == (
        r"{[}x{]}\textbackslash{}input\{y\} 5\% \$a\_b\textasciicircum{}c\$ \& \#\textasciitilde{}-{}-"
        r"\textbackslash{}n & $-$1.50 [$-$2.25, 0.12] \\"
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [(4321.6, "4,322"), (12.345, "12.3"), (0.0, "0"), (-0.012345, "-0.0123"), (2e-7, "2.00e-07")],
)
def test_numbers_show_three_digits(value, text):
    assert Column("x").show(value) == text
