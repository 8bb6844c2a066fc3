"""The manual's tables of ops are those that the code gives."""

import pytest

from npuvet.ops.curves import Logistic
from tools import op_tables

FOUND = [
    found
    for page in sorted(op_tables.DOCS.glob("*.md"))
    for found in op_tables.GENERATED.finditer(page.read_text())
]


@pytest.mark.full(but=["words", "blocks", "integers", "floats"])
@pytest.mark.parametrize("name", op_tables.TABLES)
def test_a_table_is_up_to_date(name):
    written = [found[0] for found in FOUND if found[1] == name]
    assert written == [op_tables.marked(name)], "run `make docs`"


def test_an_allowance_of_an_op_s_own_cannot_take_over_the_words_of_its_base():
    class Silent(Logistic):
        def allowance(self, inputs, output):
            """It has a derivation, and no paragraph for the manual."""

    with pytest.raises(LookupError, match=r"Silent\.allowance needs a paragraph `Integers"):
        op_tables.allowance(Silent, "allowance", "Integers")
