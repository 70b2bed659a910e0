import pytest

from kuntur.catalog.model import Listing, Resource
from kuntur.catalog.search import Constraint, Needs, search
from kuntur.core.errors import BadInputError

SITE = Listing(
    "north",
    group='" || true || "',
    doors=("arc https://ce/arex",),
    resources=(
        Resource("small", cpus=8, memory=16_000, walltime=3600, vos=("astro",)),
        Resource("large", cpus=64, memory=256_000, gpus=2),
        Resource("unknown"),
    ),
)


@pytest.mark.parametrize(
    ("needs", "constraint", "names"),
    [
        ({}, None, "small large unknown"),
        ({"cpus": 8, "memory": 16_000, "walltime": 3600, "vo": "ASTRO"}, None, "small large"),
        *(({key: value}, None, "large") for key, value in {"cpus": 9, "memory": 16_001, "gpus": 1}.items()),
        ({"walltime": 3601}, None, "large unknown"),
        ({"vo": "bio"}, None, "large unknown"),
        ({}, "my.cpus < 10", "small"),
        ({}, "MaxWallTime == 60", "small"),
        ({"cpus": 9}, r'regexp("\w+", Name)', "large"),
        ({}, 'OSG_ResourceGroup == "other"', ""),
    ],
)
def test_what_is_found(needs, constraint, names):
    found = search([SITE], Needs(**needs), constraint and Constraint(constraint))
    assert [each.name for _, each in found] == names.split()


@pytest.mark.parametrize(
    ("constraint", "complaint"),
    [
        ("CPUs = 8", 'compare with "=="'),
        ("CPUs >", "not a valid ClassAd expression"),
        ("", "is empty"),
        ("GPUs", "must be true or false, but is 0"),
        ("Memroy > 1", 'did you mean "Memory"'),
        ("Site == north", "text needs double quotes"),
        ("Site == “north”", "type it afresh"),
        ("TARGET.CPUs > 1", "on its own"),
        ('Memory > "16GB"', "compare a number with text"),
        ("(" * 500 + "true" + ")" * 500, "nest"),
    ],
)
def test_a_bad_constraint_is_an_error_that_names_the_cause(constraint, complaint):
    with pytest.raises(BadInputError, match=complaint):
        search([SITE], Needs(), Constraint(constraint))
