import pytest

from psrf_hmm import InputError
from psrf_hmm.cli.layout import check_layout
from psrf_hmm.sequences.lines import read_lines


def read(tmp_path, text):
    path = tmp_path / "data.txt"
    path.write_bytes(text.encode())
    sequences = read_lines(path)
    check_layout(sequences, path)
    return [list(line) for line in sequences]


@pytest.mark.parametrize(
    "text",
    [
        "café NA 01\nhelp\n",
        "\ufeffcafé NA 01\r\nhelp\r\n",
        "café NA 01\rhelp",
        "\n  café\tNA\u00a0 01 \n\n \nhelp\t\t\n",
    ],
    ids=["clean", "windows", "old mac", "untidy"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [["café", "NA", "01"], ["help"]]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("ACG\nT\n", ["A", "C", "G"]),
        ("ACG", ["A", "C", "G"]),
        ("well , it works\n" * 3, ["well", ",", "it", "works"]),
        ("ACG\nAC\nGGTA\n" * 50, ["A", "C", "G"]),
        ("walk\njumped\nsing\n", ["w", "a", "l", "k"]),
        ("0.5 1.5 0.5\n" * 3, ["0.5", "1.5", "0.5"]),
        ("><>\n<>>\n", [">", "<", ">"]),
    ],
)
def test_lines_that_are_sequences_pass(tmp_path, text, first):
    assert read(tmp_path, text)[0] == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("home,cart\nhome,help\n", "table with ','"),
        ("1, 2, 3\n2, 1\n", "table with ','"),
        ("case;activity;time\nA;ER Triage;2014-10-22 11:15\n", "table with ';'"),
        (">phage lambda\nACGT\nACGA\n", "FASTA"),
        (">phage\nACGT\n", "FASTA"),
        ("0\n1\n1\n", "one symbol on each line"),
        ("ACGT\n" * 2000 + "AC GT\n", "only 1 of 2,001 lines .'AC GT'"),
        ("home\ncart\npay\n" * 10, "each may be one symbol"),
        ("".join(f"{number % 12}\n" for number in range(100)), "each may be one symbol"),
        ("home,cart\nhome\nhelp\n", "table with ','"),
        ("home|cart\nhome|help\n", r"table with '\|'"),
        ('"home cart"\n"home help"\n', "quotation marks"),
        ("0.13 -2.71\n1.5e-3 0.98\n", "measurements"),
    ],
    ids=lambda value: value[:16],
)
def test_other_layouts_are_named_and_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
