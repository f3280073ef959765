"""Reading FASTQ a block at a time, by leaving out what FASTA does not have."""

from collections.abc import Iterable, Iterator

from psrf_hmm.errors import InputError
from psrf_hmm.readers.options import refusal


def as_fasta(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the reads as FASTA. Their qualities are counted, since a line of those may start with @ or +."""
    field, owed = "quality", 0  # ``owed`` is the number of bases that have no quality yet.
    line, is_new_line = 1, True
    for block in blocks:
        kept = []
        for at, text in enumerate(block.split("\n")):
            part = text.strip()
            if at:
                line, is_new_line = line + 1, True
                if field == "name":
                    kept.append("\n")
            if part and is_new_line:
                field, is_new_line = _next_field(field, part[0], owed, line), False
                if field == "name":
                    text = text.replace("@", ">", 1)
            if field == "name":
                kept.append(text)
            elif field == "bases":
                kept.append(part)
                owed += len(part)
            elif field == "quality":
                owed -= len(part)
        yield "".join(kept)
    if owed or field in ("name", "bases"):
        raise _broken("at its end")


def _next_field(field: str, first: str, owed: int, line: int) -> str:
    if field in ("name", "bases"):
        if first != "@":
            return "plus" if first == "+" else "bases"
    elif owed > 0:
        return "quality"
    elif owed == 0 and first == "@":
        return "name"
    raise _broken(f"at or just before line {line}")


def _broken(where: str) -> InputError:
    return refusal(
        f"The FASTQ file is broken {where}. A record is a line '@name', the bases, a line '+', and a "
        "quality for each base. Correct the file, or give another `format=`."
    )
