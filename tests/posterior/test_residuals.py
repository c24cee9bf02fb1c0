"""No summary or prediction can ignore a variable that bears on z."""

import pytest

from gjamclust.errors import InputError
from gjamclust.models.sampler import Variable
from gjamclust.posterior.parameters import refuse_unread_variables

KNOWN = {"beta": Variable((), "f8", role="marginal"), "loadings": Variable((), "f4")}


@pytest.mark.parametrize("role", ["marginal", "residual", "site_effects", None])
def test_a_variable_that_nothing_reads_is_refused(role):
    stated = {"unheard_of": Variable((), "f8", role=role)} if role else {}
    with pytest.raises(InputError, match="cannot use the run's variable unheard_of"):
        refuse_unread_variables(dict.fromkeys([*KNOWN, "unheard_of"]), KNOWN | stated)


def test_a_summary_may_be_ignored_but_not_a_second_law_of_the_residuals():
    variables = KNOWN | {"unheard_of": Variable((), "f8", role="summary")}
    refuse_unread_variables(dict.fromkeys(variables), variables)
    with pytest.raises(InputError, match="variable correlation"):
        refuse_unread_variables(dict.fromkeys([*KNOWN, "correlation"]), KNOWN | {"correlation": Variable((), "f4")})
